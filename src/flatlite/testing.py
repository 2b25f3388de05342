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
    """An input array, or an output's dtype, with what else a model would say about it.

    `scale` and `zero_point` quantise it, for each index along `axis` if they are lists. A `constant` input is stored in
    the model, as weights are.
    """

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
    ops = list(ops)
    delegates = list(delegates)
    source: dict[str, Any]
    has_extension = isinstance(subject, str) and os.path.splitext(subject)[1]  # any other string names an op
    if isinstance(subject, os.PathLike) or has_extension:
        source = {"model_path": subject}
    elif isinstance(subject, ModelBuilder):
        source = {"model_content": subject.build()}
    elif isinstance(subject, bytes | bytearray | memoryview):
        source = {"model_content": subject}
    else:
        single = _SingleOp(subject, arrays, options)
        source = {"model_content": single.model(outputs)}
        arrays = tuple(single.feed)
        options = {}  # they were the op's and are in the model now; for a model, keywords are inputs by name
        ops += single.ops

    def run_both(**flags: Any) -> tuple[Interpreter, Interpreter, list[str]]:
        """The tested and the reference interpreter after a run, and a line for each output on which they differ."""
        reference = Interpreter(**source, **flags, ops=ops, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        tested = Interpreter(**source, **flags, ops=ops, experimental_delegates=delegates)
        got = tested.run(*arrays, **options)
        with _without_option_warnings():
            want = reference.run(*arrays, **options)
        lines = []
        for name in want:
            mismatch = _mismatch(got[name], want[name], tolerance)
            if mismatch:
                lines.append(f"output {name!r}: {mismatch}")
        return tested, reference, lines

    tested, _, lines = run_both()
    if not lines:
        return tested.backends()
    # Keeping every tensor changes how ops are fused and share memory, so it is done only to locate a known fault.
    with _without_option_warnings():
        tested, reference, _ = run_both(experimental_preserve_all_tensors=True)
    lines.append(_first_mismatched_op(tested, reference, tolerance))
    raise AssertionError("\n  ".join(["the back ends differ from the NumPy ops", *lines]))


@contextmanager
def _without_option_warnings() -> Iterator[None]:
    """Silence the warning that an op ignores an option.

    A call prepares its op several times, and only one of them warns of an option.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", IGNORED_OPTION)
        yield


def _first_mismatched_op(tested: Interpreter, reference: Interpreter, tolerance: float) -> str:
    """A line that names the first op whose outputs differ. Both interpreters must have kept every tensor."""
    for op, backend in zip(tested._get_ops_details(), tested.backends(), strict=True):
        if backend == "folded":
            continue
        for index in op["outputs"]:
            mismatch = _mismatch(tested.get_tensor(index), reference.get_tensor(index), tolerance)
            if mismatch:
                return f"first at op {op['index']} ({op['op_name']}) on {backend}, in tensor {index}: {mismatch}"
    return "no op departs when every tensor is kept, so look at how ops are fused or share memory"


def _mismatch(got: Array, want: Array, tolerance: float) -> str | None:
    """How `got` differs from `want`, or None if they agree.

    Floats may differ by `tolerance` times the largest finite magnitude in `want`. Other types must be equal.
    """
    got = np.asarray(got)
    want = np.asarray(want)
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
    """Builds a model that holds one op, from the op's input arrays and options."""

    def __init__(self, op: Any, arrays: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.ops = [] if isinstance(op, str) else [op]
        self.name: str = op if isinstance(op, str) else registration(op).name
        self.options = options
        self.inputs = [_input_operand(given) for given in arrays]
        self.feed = [operand.value for operand in self.inputs if operand and not operand.constant]  # a run's arguments

    def model(self, outputs: Sequence[Any] | None) -> bytes:
        """The model's bytes. Its outputs are inferred unless they are given."""
        operands = self._infer_outputs() if outputs is None else list(map(_operand, outputs))
        return self._builder(operands).build()

    def _builder(self, outputs: Sequence[Operand]) -> ModelBuilder:
        """The model with these outputs. They are declared as scalars, since the op works out their shapes."""
        builder = ModelBuilder()
        inputs: list[int | None] = []
        for number, operand in enumerate(self.inputs):
            if operand is None:
                inputs.append(None)
            elif operand.constant:
                inputs.append(builder.constant(operand.value, **_quantization(operand)))
            else:
                array = operand.value
                inputs.append(builder.input(f"input_{number}", array.shape, array.dtype, **_quantization(operand)))
        written = [
            builder.tensor((), operand.value, name=f"output_{number}", **_quantization(operand))
            for number, operand in enumerate(outputs)
        ]
        if _is_builtin(self.name):
            builder.op(self.name, inputs, written, **self.options)
        else:
            builder.custom(self.name, inputs, written, options=self.options)
        builder.output(*written)
        return builder

    def _infer_outputs(self) -> list[Operand]:
        """Find the number and the types of the op's outputs, by trial.

        Ops check their outputs against the model's, so likely ones are offered until the op takes some.
        """
        like_inputs = [Operand(x.value.dtype, x.scale, x.zero_point, x.axis) for x in self.inputs if x]
        guesses = [*like_inputs[:1], *map(Operand, (np.bool_, np.int32, np.int64, np.float32))]
        stated_count = self.options.get("num_splits") or self.options.get("num")  # of SPLIT, SPLIT_V and UNPACK
        counts = [stated_count] if stated_count and _is_builtin(self.name) else range(1, MAX_OUTPUTS_GUESSED + 1)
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
        """The outputs that the op gives when the model declares `guess`. Raises if the op refuses them."""
        model = self._builder(guess).model()
        loaded = LoadedModel(model, named_ops(map(registration, self.ops)), (), Limits())
        tensors = model.subgraphs[0].tensors
        (operator,) = model.subgraphs[0].operators
        inputs: list[Spec | None] = []
        for index, operand in zip(operator.inputs, self.inputs, strict=True):
            if operand is None or index == ABSENT:
                inputs.append(None)
            else:
                inputs.append(declared(tensors[index]).shaped(operand.value.shape, read_only(operand.value)))
        outputs = [declared(tensors[index]) for index in operator.outputs]
        with _without_option_warnings():
            prepared = ask_op(loaded, operator, inputs, outputs)
        if self.ops and not is_full_form(self.ops[0]):  # only running a plain function tells what it gives
            values = [None if spec is None else spec.value for spec in inputs]
            results = prepared.op.run(*values) if prepared.op else ()
            arrays = results if isinstance(results, tuple | list) else [results]
            return [Operand(np.asarray(array).dtype) for array in arrays]
        return [_output_operand(spec) for spec in prepared.outputs]


def _operand(given: Any) -> Operand:
    return given if isinstance(given, Operand) else Operand(given)


def _input_operand(given: Any) -> Operand | None:
    """An input as an `Operand` that holds an array, or None if it is omitted."""
    operand = _operand(given)
    if operand.value is None:
        return None
    return operand._replace(value=np.asarray(operand.value))


def _output_operand(spec: Spec) -> Operand:
    """The `Operand` that declares an output with this dtype and quantisation."""
    quantization = spec.quantization
    if not quantization:
        return Operand(spec.dtype)
    return Operand(spec.dtype, quantization.scales, quantization.zero_points, quantization.axis)


def _quantization(operand: Operand) -> dict[str, Any]:
    """An operand's quantisation, as keywords for `ModelBuilder`."""
    return {"scale": operand.scale, "zero_point": operand.zero_point, "axis": operand.axis}


def _is_builtin(name: str) -> bool:
    try:
        builtin_code(name)
    except ArgumentError:
        return False
    return True
