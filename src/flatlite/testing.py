"""Trying an op without a model file, and checking back ends against each other."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flatlite.base.arrays import Array, read_only
from flatlite.base.errors import ArgumentError, OpError
from flatlite.base.limits import Limits
from flatlite.interpreter.delegates.contract import Delegate
from flatlite.interpreter.execute.loaded_model import LoadedModel
from flatlite.interpreter.interpreter import Interpreter, OpResolverType
from flatlite.interpreter.prepare.node import ask_op, declared
from flatlite.ops.contract import Spec
from flatlite.ops.registry import named_ops
from flatlite.ops.user import IGNORED_OPTION, is_full_form, registration
from flatlite.schema.builder import ModelBuilder
from flatlite.schema.model import ABSENT
from flatlite.schema.writer import builtin_code

__all__ = ["Operand", "compare_backends", "run_op"]

MAX_OUTPUTS_GUESSED = 4


class Operand(NamedTuple):
    """An input array, or an output's dtype, with what else a model would say about it."""

    value: Any
    scale: ArrayLike | None = None
    zero_point: ArrayLike = 0
    axis: int = 0
    constant: bool = False


def run_op(op: Any, /, *arrays: Any, outputs: Sequence[Any] | None = None, **options: Any) -> Any:
    """Run one op, given by name or marked with `custom_op`, on NumPy. Returns its output, or a list of them.

    `outputs` lists each output's dtype or `Operand`, for ops that cannot tell them from their inputs.
    """
    single = _SingleOp(op, arrays, options)
    model = single.model(outputs)
    interpreter = Interpreter(None, model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF, ops=single.ops)
    results = list(interpreter.run(*single.feed).values())
    return results[0] if len(results) == 1 else results


def compare_backends(
    subject: Any,
    /,
    *arrays: Any,
    outputs: Sequence[Any] | None = None,
    ops: Iterable[Any] = (),
    delegates: Iterable[Delegate] = (),
    tolerance: float = 1e-4,
    **options: Any,
) -> list[str]:
    """Raise an AssertionError unless `delegates` and the default back ends agree with the NumPy ops.

    `subject` is a model (a path, bytes or a `ModelBuilder`) or an op as for `run_op`. Integers must be equal; floats
    may differ by `tolerance` times the largest. Returns where each op ran, which shows what was compared.
    """
    ops, delegates = list(ops), list(delegates)
    source: dict[str, Any]
    if isinstance(subject, os.PathLike) or (isinstance(subject, str) and os.path.splitext(subject)[1]):
        source = {"model_path": subject}
    elif isinstance(subject, bytes | bytearray | memoryview | ModelBuilder):
        source = {"model_content": subject.build() if isinstance(subject, ModelBuilder) else subject}
    else:
        single = _SingleOp(subject, arrays, options)
        source, arrays, options = {"model_content": single.model(outputs)}, tuple(single.feed), {}
        ops += single.ops

    def run_both(**flags: Any) -> tuple[Interpreter, Interpreter, dict[str, str]]:
        reference = Interpreter(**source, **flags, ops=ops, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        tested = Interpreter(**source, **flags, ops=ops, experimental_delegates=delegates)
        got = tested.run(*arrays, **options)
        with _without_option_warnings():
            want = reference.run(*arrays, **options)
        return tested, reference, {name: gap for name in want if (gap := _gap(got[name], want[name], tolerance))}

    tested, _, gaps = run_both()
    if gaps:
        lines = [f"output {name!r}: {gap}" for name, gap in gaps.items()]
        with _without_option_warnings():
            tested, reference, _ = run_both(experimental_preserve_all_tensors=True)
        lines.append(_first_departure(tested, reference, tolerance))
        raise AssertionError("\n  ".join(["the back ends differ from the NumPy ops", *lines]))
    return tested.backends()


@contextmanager
def _without_option_warnings() -> Iterator[None]:
    """A call prepares its op several times, and only one of them warns of an option."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", IGNORED_OPTION)
        yield


def _first_departure(tested: Interpreter, reference: Interpreter, tolerance: float) -> str:
    for op, backend in zip(tested._get_ops_details(), tested.backends(), strict=True):
        for index in op["outputs"] if backend != "folded" else ():
            if gap := _gap(tested.get_tensor(index), reference.get_tensor(index), tolerance):
                return f"first at op {op['index']} ({op['op_name']}) on {backend}, in tensor {index}: {gap}"
    return "no op departs when every tensor is kept, so look at how ops are fused or share memory"


def _gap(got: Array, want: Array, tolerance: float) -> str | None:
    got, want = np.asarray(got), np.asarray(want)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{Spec(got.shape, got.dtype)}, expected {Spec(want.shape, want.dtype)}"
    if want.dtype.kind in "fc":
        allowed = tolerance * np.abs(want[np.isfinite(want)]).max(initial=0)
        wrong = ~np.isclose(got, want, rtol=0, atol=allowed, equal_nan=True)
    else:
        wrong = got != want
    if not wrong.any():
        return None
    place = tuple(np.argwhere(wrong)[0].tolist())
    return f"{wrong.sum()} of {want.size} values differ; at {list(place)} it is {got[place]}, expected {want[place]}"


class _SingleOp:
    """Writes the model of one op."""

    def __init__(self, op: Any, arrays: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.ops = [] if isinstance(op, str) else [op]
        self.name: str = op if isinstance(op, str) else registration(op).name
        self.options = options
        operands = [_operand(x) for x in arrays]
        self.inputs = [None if x.value is None else x._replace(value=np.asarray(x.value)) for x in operands]
        self.feed = [x.value for x in self.inputs if x and not x.constant]

    def model(self, outputs: Sequence[Any] | None) -> bytes:
        return self._builder(self._inferred() if outputs is None else list(map(_operand, outputs))).build()

    def _builder(self, outputs: Sequence[Operand]) -> ModelBuilder:
        builder = ModelBuilder()
        inputs: list[int | None] = []
        for number, x in enumerate(self.inputs):
            if x is None or x.constant:
                inputs.append(x and builder.constant(x.value, **_quantization(x)))
            else:
                inputs.append(builder.input(f"input_{number}", x.value.shape, x.value.dtype, **_quantization(x)))
        written = [builder.tensor((), y.value, name=f"output_{n}", **_quantization(y)) for n, y in enumerate(outputs)]
        if _is_builtin(self.name):
            builder.op(self.name, inputs, written, **self.options)
        else:
            builder.custom(self.name, inputs, written, options=self.options)
        builder.output(*written)
        return builder

    def _inferred(self) -> list[Operand]:
        """Ops check their outputs against the model's, so likely ones are offered until the op takes some."""
        like_inputs = [Operand(x.value.dtype, x.scale, x.zero_point, x.axis) for x in self.inputs if x]
        guesses = [*like_inputs[:1], *map(Operand, (np.bool_, np.int32, np.int64, np.float32))]
        stated = self.options.get("num_splits") or self.options.get("num")
        counts = [stated] if stated and _is_builtin(self.name) else range(1, MAX_OUTPUTS_GUESSED + 1)
        errors = []
        for count, guess in product(counts, guesses):
            try:
                return self._outputs_given([guess] * count)
            except Exception as error:
                errors.append(error)
        if isinstance(errors[0], ArgumentError):
            raise errors[0]
        raise OpError(
            f"{self.name}: {errors[0]} (if its outputs' types are the cause, pass outputs=[...])"
        ) from errors[0]

    def _outputs_given(self, guess: Sequence[Operand]) -> list[Operand]:
        model = self._builder(guess).model()
        loaded = LoadedModel(model, named_ops(map(registration, self.ops)), (), Limits())
        tensors, (operator,) = model.subgraphs[0].tensors, model.subgraphs[0].operators
        inputs = [
            None if x is None or index == ABSENT else declared(tensors[index]).shaped(x.value.shape, read_only(x.value))
            for index, x in zip(operator.inputs, self.inputs, strict=True)
        ]
        outputs = [declared(tensors[index]) for index in operator.outputs]
        with _without_option_warnings():
            prepared = ask_op(loaded, operator, inputs, outputs)
        if self.ops and not is_full_form(self.ops[0]):  # only running a plain function tells what it gives
            results = prepared.op.run(*(x and x.value for x in inputs)) if prepared.op else ()
            arrays = results if isinstance(results, tuple | list) else [results]
            return [Operand(np.asarray(array).dtype) for array in arrays]
        return [
            Operand(spec.dtype, q.scales, q.zero_points, q.axis) if (q := spec.quantization) else Operand(spec.dtype)
            for spec in prepared.outputs
        ]


def _operand(given: Any) -> Operand:
    return given if isinstance(given, Operand) else Operand(given)


def _quantization(operand: Operand) -> dict[str, Any]:
    return {"scale": operand.scale, "zero_point": operand.zero_point, "axis": operand.axis}


def _is_builtin(name: str) -> bool:
    try:
        builtin_code(name)
    except ArgumentError:
        return False
    return True
