"""What the recurrent ops share: checks, products with weights, activations and the order of time."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.ops.contract import ResizeVariable, Spec, require
from flatlite.ops.numerics.assumptions import require_symmetric
from flatlite.ops.numerics.hybrid import quantize_rows
from flatlite.ops.numerics.quantization import Multiplier
from flatlite.ops.numerics.tabulate import Function

T = TypeVar("T")


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


ACTIVATIONS: dict[str, Function] = {
    "NONE": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "TANH": np.tanh,
    "SIGN_BIT": lambda x: np.signbit(x).astype(np.float32),
}


def known_activation(name: str) -> str:
    """The name of an activation, which must be one of `ACTIVATIONS`."""
    require(name in ACTIVATIONS, f"the activation {name} is not supported, only {', '.join(ACTIVATIONS)}")
    return name


def required(spec: Spec | None, name: str, rank: int | None = None) -> Spec:
    """A tensor that the op cannot do without, checked for its rank if one is given. Errors call it `name`."""
    if spec is None:
        raise OpError(f"it lacks its {name}")
    require(rank in (None, spec.ndim), f"its {name}: {spec}, expected {rank} dimensions")
    return spec


def expect(spec: Spec | None, name: str, shape: Shape, dtype: DTypeLike) -> Spec:
    """A tensor that must be present, with exactly that shape and type."""
    spec = required(spec, name)
    require(spec.shape == shape and spec.dtype == dtype, f"its {name}: {spec}, expected {Spec(shape, dtype)}")
    return spec


def expect_state(spec: Spec | None, name: str, batch: int, width: int, dtype: DTypeLike) -> Spec:
    """A variable tensor that must hold `width` values for each sample, in any shape.

    State has a row for each sample, so it follows the batch when that is resized.
    """
    spec = required(spec, name)
    require(spec.is_variable, f"its {name} is not a variable tensor")
    if spec.size != batch * width and spec.shape[-1:] == (width,):
        raise ResizeVariable(spec, (batch, width))
    shape = spec.shape if spec.size == batch * width else (batch, width)
    return expect(spec, name, shape, dtype)


def expect_symmetric(spec: Spec | None, name: str, shape: Shape, dtype: DTypeLike) -> None:
    """Check weights whose codes are multiplied as they are."""
    require_symmetric(expect(spec, name, shape, dtype), name)


def steps_first(x: Array, time_major: bool) -> Array:
    """A view of a sequence as [time, batch, depth]. Applied twice, it gives the sequence back."""
    return x if time_major else x.swapaxes(0, 1)


class Product(NamedTuple):
    """How float rows are multiplied by weights of shape [outputs, inputs], or by a diagonal of shape [inputs].

    It holds no weights, since they are inputs of the op, and may change between runs.
    """

    scale: float | None = None  # set for 8-bit weights; each row is then quantised to meet a matrix of them
    asymmetric: bool = False

    @classmethod
    def of(cls, weights: Spec | None, name: str, shape: Shape, asymmetric: bool = False) -> "Product":
        """Check weights that must have `shape`, and be float32 or symmetric 8-bit codes."""
        weights = required(weights, name)
        is_hybrid = weights.stored_type in ("INT8", "UINT8")
        expect(weights, name, shape, weights.dtype if is_hybrid else np.float32)
        if not is_hybrid:
            return cls()
        require_symmetric(weights, name)
        return cls(weights.scale, asymmetric)

    @classmethod
    def optional(cls, weights: Spec | None, name: str, shape: Shape, asymmetric: bool = False) -> "Product | None":
        """As `of`, for weights that a layer may lack."""
        return cls.of(weights, name, shape, asymmetric) if weights else None

    def real(self, weights: Array) -> Array:
        """The weights as float32. UINT8 weights hold the bytes of int8 ones."""
        return weights if self.scale is None else weights.view(np.int8) * np.float32(self.scale)

    def bind(self, weights: Array) -> Function:
        """The product as a function of the rows, so that a sequence converts its weights once."""
        if weights.ndim == 1:
            diagonal = self.real(weights)
            return lambda x: x * diagonal
        if self.scale is None:
            return lambda x: x @ weights.T
        dot = integer_product(weights.view(np.int8))
        weight_scale = np.float32(self.scale)

        def hybrid(x: Array) -> Array:
            codes, row_scales, zero_points = quantize_rows(x, asymmetric=self.asymmetric)
            sums = dot(codes.astype(np.int32) - zero_points)
            return np.asarray(sums.astype(np.float32) * (row_scales * weight_scale))

        return hybrid


def integer_product(weights: Array, zero_point: int = 0) -> Function:
    """The function from x to (x − zero point) · weightsᵀ, as int64.

    It multiplies in float64, which BLAS has, and in which sums of 16-bit by 8-bit products are exact.
    """
    columns = weights.T.astype(np.float64)
    return lambda x: ((x.astype(np.float64) - zero_point) @ columns).astype(np.int64)


def rescaling(first: float, second: float, result: float) -> Multiplier:
    """The multiplier from the product of two scales to a third, worked out in float32 as the reference does."""
    return Multiplier.of(np.float32(first) * np.float32(second) / np.float32(result))


def bidirectional_inputs(x: T, aux: T | None, aux_weights: object) -> list[tuple[T, T | None]]:
    """The input and the auxiliary input of a bidirectional op's forward layer, and of its backward layer.

    An auxiliary input without weights of its own is the input of the backward layer.
    """
    if aux is not None and aux_weights is None:
        return [(x, None), (aux, None)]
    return [(x, aux), (x, aux)]


def bidirectional_outputs(x: Spec, aux: Spec | None, widths: Sequence[int], merge: bool) -> list[Spec]:
    """Check a bidirectional op's inputs, and give its outputs: one for each layer, or with `merge` one for both."""
    required(x, "input", rank=3)
    if aux:
        expect(aux, "auxiliary input", (*x.shape[:2], *aux.shape[-1:]), np.float32)
    if merge:
        widths = [sum(widths)]
    return [x.shaped((*x.shape[:2], width)) for width in widths]


def run_bidirectional(
    layers: Sequence[Callable[..., Array]], inputs: Sequence[tuple[Array, Array | None]], time_major: bool, merge: bool
) -> list[Array]:
    """Run the first layer forward in time and the second backward. `inputs` is from `bidirectional_inputs`."""
    results = []
    for layer, (x, aux), direction in zip(layers, inputs, (1, -1), strict=True):
        xs = steps_first(x, time_major)[::direction]
        if aux is not None:
            aux = steps_first(aux, time_major)[::direction]
        outputs = layer(xs, aux=aux)
        results.append(steps_first(outputs[::direction], time_major))
    return [np.concatenate(results, axis=-1)] if merge else results


def by_input_number(others: Sequence[T], max_inputs: int) -> list[T | None]:
    """The inputs after a node's first, indexed by their numbers in the node, with None for each absent one."""
    require(len(others) < max_inputs, f"it has {1 + len(others)} inputs, expected at most {max_inputs}")
    absent = max_inputs - 1 - len(others)
    return [None, *others, *[None] * absent]


def batch_of(x: Spec, time_major: bool) -> int:
    """The batch size of a sequence."""
    return x.shape[1 if time_major else 0]


def work_of(x: Spec, *tensors: Spec | None) -> int:
    """At least the multiply-adds of a layer that multiplies each row of `x` with each matrix among `tensors`."""
    matrices = [spec for spec in tensors if spec and spec.ndim == 2 and not spec.is_variable]
    return prod(x.shape[:-1]) * sum(matrix.size for matrix in matrices)
