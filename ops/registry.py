"""The registries of ops by name, and how a registered op's prepare step is called."""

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
    """The signature of a function that takes tensors by position and options by name, and so what it can be given.

    A positional parameter beyond the node's inputs can take an option too.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.positional: list[str] = []
        self.keywords: list[str] = []  # keyword-only
        self.required: set[str] = set()
        self.any_inputs = False  # it has *args
        self.any_options = False  # it has **kwargs
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                self.any_inputs = True
            elif parameter.kind is parameter.VAR_KEYWORD:
                self.any_options = True
            else:
                if parameter.kind is parameter.KEYWORD_ONLY:
                    self.keywords.append(name)
                else:
                    self.positional.append(name)
                if parameter.default is parameter.empty:
                    self.required.add(name)

    def unfilled(self, input_count: int) -> list[str]:
        """The parameters that are left once that many inputs are given."""
        return self.positional[input_count:] + self.keywords

    def keyword_for(self, input_count: int, option: str) -> str | None:
        """The keyword that an option is given as, or None if the function does not take it.

        An option that is named like a Python keyword may be taken with an underscore, as in `lambda_`.
        """
        unfilled = self.unfilled(input_count)
        if keyword.iskeyword(option) and f"{option}_" in unfilled:
            return f"{option}_"
        if option in unfilled or (self.any_options and option not in self.positional):
            return option
        return None

    def select(self, input_count: int, options: Mapping[str, Any], facts: Mapping[str, Any]) -> dict[str, Any]:
        """The keyword arguments for a call: those of the node's options and the interpreter's facts that it takes.

        Facts are the keywords that `ops.contract` lists, such as `out`. Only a keyword-only parameter gets one.
        """
        max_inputs = len(self.positional)
        if not self.any_inputs and input_count > max_inputs:
            raise OpError(f"it has {input_count} inputs, expected at most {max_inputs}")
        chosen = {}
        for option, value in options.items():
            name = self.keyword_for(input_count, option)
            if name is not None:
                chosen[name] = value
        for name in self.keywords:
            if name in facts:
                chosen[name] = facts[name]
        missing = sorted(self.required.intersection(self.unfilled(input_count)) - chosen.keys())
        require(not missing, f"it has {input_count} inputs and the options {sorted(options)}, but needs {missing} too")
        return chosen


class Registration:
    """An op under a name, with the versions and types that it takes.

    `op` is a prepare function, or a class that has one.
    """

    def __init__(self, name: str, op: Any, *, version: int | None = None, types: str = "", typed: int = 0) -> None:
        self.name = name
        self.version = version  # the newest version that it knows; None for any
        self.types = types.split()  # the dtypes that input number `typed` may have; empty for any
        self.typed = typed
        self._prepare: Callable[..., Prepared] = getattr(op, "prepare", op)

    def prepare(self, inputs: Sequence[Spec | None], options: Mapping[str, Any], **facts: Any) -> Prepared:
        """Call the op's prepare step with those of `options` and `facts` that it names."""
        keywords = self._parameters.select(len(inputs), options, facts)
        if refused := self._unsupported_input(inputs):
            raise OpError(f"type {listed_type(refused)} is not supported, only {', '.join(self.types)}")
        return self._prepare(*inputs, **keywords)

    def to_widen(self, inputs: Sequence[Spec | None]) -> Spec | None:
        """The input that decides the op's type, if the op can take its real values only as float32.

        That is a narrow float or quantised type that the op does not list. An op with state is never widened.
        """
        x = self._unsupported_input(inputs)
        if not x or "float32" not in self.types or any(spec and spec.is_variable for spec in inputs):
            return None
        holds_real_values = x.is_float or (x.quantization and x.dtype.kind in "iu")
        return x if x.dtype.itemsize < 4 and holds_real_values else None

    def _unsupported_input(self, inputs: Sequence[Spec | None]) -> Spec | None:
        """The input that decides the op's type, if that type is not one of `types`."""
        if not self.types or self.typed >= len(inputs):
            return None
        x = inputs[self.typed]
        return x if x and listed_type(x) not in self.types else None

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters(self._prepare)


def listed_type(spec: Spec) -> str:
    """The name of a tensor's type, as an op's `types` spell it."""
    return "string" if spec.dtype == object else type_name(spec.dtype)


def named_ops(ops: Iterable[Registration]) -> dict[str, Registration]:
    """The ops by name. Two different ones with one name are an error."""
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
