"""Custom ops that users write in Python.

An op has one of two forms. The full form is a class with `prepare` and `run`, as in `ops.contract`. The short form is
a plain NumPy function, which `ShortForm` gives a prepare step.
"""

import inspect
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from keyword import iskeyword
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentTypeError
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.evaluate import as_sequence
from flatlite.ops.registry import Parameters, Registration
from flatlite.schema.options import options_fields, read_options

T = TypeVar("T")
ENTRY_POINTS = "flatlite.ops"
IGNORED_OPTION = "the custom op"  # how the warning about an ignored option starts
MARK = "_flatlite_op"  # the op itself is marked, not wrapped, so that it can still be called and pickled


def custom_op(name: str, *, dynamic: bool = False) -> Callable[[T], T]:
    """Mark a NumPy function, or a class with `prepare` and `run`, as the op `name`, to pass in `ops=[...]`.

    A function's output shapes are found by running it. Set `dynamic` if they depend on the data.
    """
    if not isinstance(name, str):
        raise ArgumentTypeError('custom_op takes the name that the model uses: write @custom_op("Name")')

    def mark(op: Any) -> Any:
        _check_form(op, name, dynamic)
        # A ufunc takes no attributes, and an op that has a name keeps it.
        takes_mark = (inspect.isfunction(op) or inspect.isclass(op)) and MARK not in vars(op)
        marked = op if takes_mark else WrappedOp(op)
        setattr(marked, MARK, (name, dynamic))
        return marked

    return mark


class WrappedOp:
    """A stand-in that carries the mark for an op that cannot take it, such as a ufunc."""

    def __init__(self, op: Any) -> None:
        self.op = op

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.op(*inputs, **options)


_Wrapped = WrappedOp  # its name in pickles of formats 1 and 2


def _check_form(op: Any, name: str, dynamic: bool) -> None:
    """Refuse what is neither form of op, with advice for the usual mistakes."""
    problem = None
    if inspect.isclass(op) and not hasattr(op, "prepare"):
        problem = "a class needs a prepare classmethod and a run method; for less, decorate a plain function"
    elif inspect.isclass(op) and inspect.isfunction(inspect.getattr_static(op, "prepare")):
        problem = "prepare makes the instance, so put @classmethod above it"
    elif is_full_form(op) and dynamic:
        problem = "dynamic=True is for plain functions; return Prepared(..., dynamic=True) from prepare instead"
    elif not hasattr(op, "prepare") and not callable(op):
        problem = f"expected a function or a class, not {type(op).__name__}"
    if problem:
        raise ArgumentTypeError(f"custom op {name!r}: {problem}")


def is_custom_op(candidate: object) -> bool:
    """Whether `custom_op` has marked it."""
    return isinstance(getattr(candidate, MARK, None), tuple)


def registration(op: Any) -> Registration:
    """What the resolver needs of an op that `custom_op` has marked."""
    if not is_custom_op(op):
        raise ArgumentTypeError(f'{op!r} is not an op: decorate it with @flatlite.custom_op("Name")')
    name, dynamic = getattr(op, MARK)
    if is_full_form(op):
        return UserOp(name, _unwrapped(op))
    return UserOp(name, ShortForm(_unwrapped(op), dynamic))


class UserOp(Registration):
    """The registration of a user's op. It warns, once, of each option that the model sets and the op does not take."""

    def __init__(self, name: str, op: Any) -> None:
        super().__init__(name, op)
        self._is_short = isinstance(op, ShortForm)
        self._function = op.function if self._is_short else op.prepare  # the one that takes the options
        self._warned: set[str] = set()

    def prepare(self, inputs: Sequence[Spec | None], options: Mapping[str, Any], **facts: Any) -> Prepared:
        unreported = [name for name in _explicit_options(self.name, options) if name not in self._warned]
        if unreported:
            given_facts = () if self._is_short else facts  # a plain function gets none
            self._warn_of_ignored(len(inputs), unreported, given_facts)
        return super().prepare(inputs, options, **facts)

    def _warn_of_ignored(self, input_count: int, options: Sequence[str], facts: Collection[str]) -> None:
        """Warn of those of `options` that the op has no parameter for."""
        is_ufunc = isinstance(self._function, np.ufunc)  # which takes no options
        parameters = Parameters((lambda *_: None) if is_ufunc else self._function)
        for every_option in "all_options", "raw_options":
            if every_option in facts and every_option in parameters.keywords:
                return
        taken = [_option_name(name) for name in parameters.unfilled(input_count) if name not in facts]
        listed = ", ".join(taken) or "none"
        for name in options:
            if parameters.keyword_for(input_count, name) is None:
                self._warned.add(name)
                problem = f"does not take the option {name!r}, so it is ignored; it takes {listed}"
                warnings.warn(f"{IGNORED_OPTION} {self.name!r} {problem}", stacklevel=1)


def _option_name(parameter: str) -> str:
    """The option that a parameter takes: `lambda_` takes `lambda`."""
    stem = parameter.removesuffix("_")
    return stem if iskeyword(stem) else parameter


def _explicit_options(op_name: str, options: Mapping[str, Any]) -> list[str]:
    """The options that somebody set: not a builtin's defaults, or TensorFlow's own notes and types, such as T."""
    # What is read from a node that has no options table, and from one whose table the builder filled in.
    default_sets = read_options(op_name, {}), read_options(op_name, options_fields(op_name, {}))
    explicit = []
    for name, value in options.items():
        is_default = any(name in defaults and defaults[name] == value for defaults in default_sets)
        is_tensorflow_s_own = op_name.startswith("Flex") and not name[:1].islower()
        if not is_default and not is_tensorflow_s_own:
            explicit.append(name)
    return explicit


def is_full_form(op: Any) -> bool:
    """Whether the op has its own prepare step."""
    return hasattr(_unwrapped(op), "prepare")


def _unwrapped(op: Any) -> Any:
    return _unwrapped(op.op) if isinstance(op, WrappedOp) else op


def installed_ops() -> dict[str, Registration]:
    """The ops that installed packages offer. An entry point names an op, a list of them, or a module that has some."""
    from importlib.metadata import entry_points  # slow to import, and only needed once an op is missing

    found: dict[str, Registration] = {}
    for point in entry_points(group=ENTRY_POINTS):
        try:
            offered = point.load()
            if isinstance(offered, ModuleType):
                offered = filter(is_custom_op, vars(offered).values())
            ops = offered if isinstance(offered, Iterable) else [offered]
            found |= {op.name: op for op in map(registration, ops)}
        except Exception as error:  # one broken package must not hide the others' ops
            warnings.warn(f"the {ENTRY_POINTS} entry point {point.value!r} failed: {error!r}", stacklevel=2)
    return found


class ShortForm:
    """Gives a plain function a prepare step, which finds its shapes by trying it."""

    def __init__(self, function: Callable[..., Any], dynamic: bool) -> None:
        self.function = function
        self.dynamic = dynamic

    def prepare(self, *inputs: Spec | None, outputs: Sequence[Spec], all_options: Mapping[str, Any]) -> Prepared:
        """Find the outputs' shapes by trial runs. Where that fails, the node is dynamic."""
        run = self._with_options(len(inputs), all_options)
        has_lists = any(x and x.stored_type == "VARIANT" for x in inputs)  # which cannot be made up
        shapes = None if self.dynamic or has_lists else _steady_shapes(run, inputs)
        if shapes is None or len(shapes) != len(outputs):
            return Prepared(Formula(run), outputs, dynamic=True)
        return Prepared(Formula(run), [out.shaped(shape) for out, shape in zip(outputs, shapes, strict=True)])

    def _with_options(self, input_count: int, options: Mapping[str, Any]) -> Callable[..., Any]:
        """The function, bound to those of the options that it names."""
        if isinstance(self.function, np.ufunc):  # its further parameters are not options, and one is `out`
            require(input_count == self.function.nin, f"it has {input_count} inputs, expected {self.function.nin}")
            return self.function
        return partial(self.function, **Parameters(self.function).select(input_count, options, {}))


def _steady_shapes(run: Callable[..., Any], inputs: Sequence[Spec | None]) -> list[Shape] | None:
    """The shapes of the results, if they are the same on two very different inputs."""
    found = []
    for make_up in (_zeros, _ramp):
        arrays = [_trial_input(spec, make_up) for spec in inputs]
        try:
            with np.errstate(all="ignore"):
                results = run(*arrays)
        except Exception:  # made-up data may be invalid for the op; a real fault will come up again in the run
            return None
        found.append([np.shape(result) for result in as_sequence(results)])
    on_zeros, on_ramp = found
    return on_zeros if on_zeros == on_ramp else None


def _trial_input(spec: Spec | None, make_up: Callable[[Spec], Array]) -> Array | None:
    """What a trial run is given for one input. A constant keeps its value."""
    if spec is None:
        return None
    return make_up(spec) if spec.value is None else spec.value


def _zeros(spec: Spec) -> Array:
    """A made-up input of zeros, or of empty strings."""
    return np.full(spec.shape, b"" if spec.dtype == object else 0, spec.dtype)


def _ramp(spec: Spec) -> Array:
    """A made-up input of varied values: 1, 2, 3, … for integers and strings; for floats, both signs and many sizes."""
    counts = np.arange(1, spec.size + 1).reshape(spec.shape)
    if spec.dtype == object:
        return counts.astype(bytes).astype(object)
    floats = np.cos(counts - 1) * 10.0 ** (4 - counts % 6)
    return np.asarray(floats if spec.dtype.kind in "fc" else counts).astype(spec.dtype)
