"""Finding the op for a name."""

import inspect
import keyword
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from flatlite.base.errors import ArgumentError, OpError
from flatlite.ops import index
from flatlite.ops.contract import Prepared, Spec, require, type_name
from flatlite.ops.lazy_registry import LazyRegistry

T = TypeVar("T")


class Parameters:
    """What a function that takes tensors by position and options by name can be given."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters.values()
        positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self.positional = [p.name for p in positional]
        self.keywords = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
        self.required = {p.name for p in parameters if p.default is p.empty} & {*self.positional, *self.keywords}
        self.any_inputs = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self.any_options = any(p.kind is p.VAR_KEYWORD for p in parameters)

    def taker(self, inputs: int, option: str) -> str | None:
        """The keyword that an option is given as. One named like a Python keyword may be taken as `lambda_`."""
        free = *self.positional[inputs:], *self.keywords
        if keyword.iskeyword(option) and f"{option}_" in free:
            return f"{option}_"
        return option if option in free or (self.any_options and option not in self.positional) else None

    def select(self, inputs: int, options: Mapping[str, Any], facts: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords for a call."""
        most = len(self.positional)
        require(self.any_inputs or inputs <= most, f"it has {inputs} inputs, expected at most {most}")
        free = {*self.positional[inputs:], *self.keywords}
        chosen = {taker: value for name, value in options.items() if (taker := self.taker(inputs, name)) is not None}
        chosen |= {name: facts[name] for name in self.keywords if name in facts}
        missing = sorted(self.required & free - chosen.keys())
        require(not missing, f"it has {inputs} inputs and the options {sorted(options)}, but needs {missing} too")
        return chosen


class Registration:
    """An op under a name: a prepare function, or a class that has one."""

    def __init__(self, name: str, op: Any, *, version: int | None = None, types: str = "", typed: int = 0) -> None:
        self.name = name
        self.version = version  # the newest that it knows; None for any
        self.types = types.split()  # the dtypes that input number `typed` may have; none for any
        self.typed = typed
        self._prepare: Callable[..., Prepared] = getattr(op, "prepare", op)

    def prepare(self, inputs: Sequence[Spec | None], options: Mapping[str, Any], **facts: Any) -> Prepared:
        """Call the op's prepare step with those of `options` and `facts` that it names."""
        keywords = self._parameters.select(len(inputs), options, facts)
        if refused := self._refused(inputs):
            raise OpError(f"type {_type_name(refused)} is not supported, only {', '.join(self.types)}")
        return self._prepare(*inputs, **keywords)

    def to_widen(self, inputs: Sequence[Spec | None]) -> Spec | None:
        """The input that decides the op's type, if the op can take its real values only as float32."""
        x = self._refused(inputs)
        if not x or "float32" not in self.types or any(spec and spec.is_variable for spec in inputs):
            return None
        return x if x.dtype.itemsize < 4 and (x.is_float or (x.quantization and x.dtype.kind in "iu")) else None

    def _refused(self, inputs: Sequence[Spec | None]) -> Spec | None:
        typed = inputs[self.typed] if self.types and self.typed < len(inputs) else None
        return typed if typed and _type_name(typed) not in self.types else None

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self._prepare)


def _type_name(spec: Spec) -> str:
    return "string" if spec.dtype == object else type_name(spec.dtype)


def named_ops(ops: Iterable[Registration]) -> dict[str, Registration]:
    named: dict[str, Registration] = {}
    for op in ops:
        if named.setdefault(op.name, op) is not op:
            raise ArgumentError(f"two ops are named {op.name!r}")
    return named


BUILT_IN_OPS = LazyRegistry[Registration](index.BUILT_IN_OPS)
# Other runtimes' ops are sought last, so an installed package's come first, and other models pay nothing for them.
FOREIGN_OPS = LazyRegistry[Registration](index.FOREIGN_OPS)


def built_in(name: str, *, version: int | None = None, types: str = "", typed: int = 0) -> Callable[[T], T]:
    """Register one of flatlite's own ops, builtin or custom. See `Registration` for the arguments."""

    def register(op: T) -> T:
        BUILT_IN_OPS.add(name, Registration(name, op, version=version, types=types, typed=typed))
        return op

    return register


def foreign_op(*names: str, types: str = "", typed: int = 0) -> Callable[[T], T]:
    """Register an op of TensorFlow or TFLite Micro."""

    def register(op: T) -> T:
        for name in names:
            FOREIGN_OPS.add(name, Registration(name, op, types=types, typed=typed))
        return op

    return register
