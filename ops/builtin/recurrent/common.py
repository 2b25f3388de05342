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
from flatlite.ops.numerics.hybrid import quantize_asymmetric, quantize_symmetric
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
    require(name in ACTIVATIONS, f"the activation {name} is not supported, only {', '.join(ACTIVATIONS)}")
    return name


def present(spec: Spec | None, name: str, rank: int | None = None) -> Spec:
    if spec is None:
        raise OpError(f"it lacks its {name}")
    require(rank in (None, spec.ndim), f"its {name}: {spec}, expected {rank} dimensions")
    return spec


def expect(spec: Spec | None, name: str, shape: Shape, dtype: DTypeLike) -> Spec:
    spec = present(spec, name)
    require(spec.shape == shape and spec.dtype == dtype, f"its {name}: {spec}, expected {Spec(shape, dtype)}")
    return spec


def expect_state(spec: Spec | None, name: str, batch: int, width: int, dtype: DTypeLike) -> Spec:
    """State has a row for each sample, so it follows the batch when that is resized."""
    spec = present(spec, name)
    require(spec.is_variable, f"its {name} is not a variable tensor")
    if spec.size != batch * width and spec.shape[-1:] == (width,):
        raise ResizeVariable(spec, (batch, width))
    return expect(spec, name, spec.shape if spec.size == batch * width else (batch, width), dtype)


def expect_symmetric(spec: Spec | None, name: str, shape: Shape, dtype: DTypeLike) -> None:
    """Check weights whose codes are multiplied as they are."""
    require_symmetric(expect(spec, name, shape, dtype), name)


def steps_first(x: Array, time_major: bool) -> Array:
    """A view as [time, batch, depth]; applied twice, it gives the sequence back."""
    return x if time_major else x.swapaxes(0, 1)


class Product(NamedTuple):
    """Multiplies float rows by weights of shape [outputs, inputs], or by a diagonal of shape [inputs]."""

    scale: float | None = None  # set for 8-bit weights; each row is then quantised to meet a matrix of them
    asymmetric: bool = False

    @classmethod
    def of(cls, weights: Spec | None, name: str, shape: Shape, asymmetric: bool = False) -> "Product":
        weights = present(weights, name)
        is_hybrid = weights.stored_type in ("INT8", "UINT8")
        expect(weights, name, shape, weights.dtype if is_hybrid else np.float32)
        if not is_hybrid:
            return cls()
        require_symmetric(weights, name)
        return cls(weights.scale, asymmetric)

    def real(self, weights: Array) -> Array:
        """UINT8 weights hold the bytes of int8 ones."""
        return weights if self.scale is None else weights.view(np.int8) * np.float32(self.scale)

    def by(self, weights: Array) -> Function:
        """The product as a function, so that a sequence converts its weights once."""
        if weights.ndim == 1:
            diagonal = self.real(weights)
            return lambda x: x * diagonal
        if self.scale is None:
            return lambda x: x @ weights.T
        dot, scale = integer_product(weights.view(np.int8)), np.float32(self.scale)

        def hybrid(x: Array) -> Array:
            codes, scales, zero_points = quantize_asymmetric(x) if self.asymmetric else (*quantize_symmetric(x), 0)
            return np.asarray(dot(codes.astype(np.int32) - zero_points).astype(np.float32) * (scales * scale))

        return hybrid


def integer_product(weights: Array, zero_point: int = 0) -> Function:
    """(x − zero point) · weightsᵀ as int64. Sums of 16-bit by 8-bit products are exact in float64."""
    columns = weights.T.astype(np.float64)
    return lambda x: ((x.astype(np.float64) - zero_point) @ columns).astype(np.int64)


def rescaling(first: float, second: float, result: float) -> Multiplier:
    """From the product of two scales to a third, worked out in float32 as the reference does."""
    return Multiplier.of(np.float32(first) * np.float32(second) / np.float32(result))


def route(x: T, aux: T | None, aux_weights: object) -> list[tuple[T, T | None]]:
    """The input and the auxiliary input of a bidirectional op's two layers.

    An auxiliary input without weights of its own is the input of the backward layer.
    """
    return [(x, None), (aux, None)] if aux is not None and aux_weights is None else [(x, aux)] * 2


def both_ways_outputs(x: Spec, aux: Spec | None, widths: Sequence[int], merge: bool) -> list[Spec]:
    present(x, "input", rank=3)
    if aux:
        expect(aux, "auxiliary input", (*x.shape[:2], *aux.shape[-1:]), np.float32)
    return [x.shaped((*x.shape[:2], width)) for width in ([sum(widths)] if merge else widths)]


def both_ways(
    layers: Sequence[Callable[..., Array]], inputs: Sequence[tuple[Array, Array | None]], time_major: bool, merge: bool
) -> list[Array]:
    """Run the first layer forward in time and the second backward."""
    results = []
    for layer, (x, aux), direction in zip(layers, inputs, (1, -1), strict=True):
        aux = None if aux is None else steps_first(aux, time_major)[::direction]
        results.append(steps_first(layer(steps_first(x, time_major)[::direction], aux=aux)[::direction], time_major))
    return [np.concatenate(results, axis=-1)] if merge else results


def batch_of(x: Spec, time_major: bool) -> int:
    return x.shape[1 if time_major else 0]


def work_of(x: Spec, *tensors: Spec | None) -> int:
    """At least the multiply-adds of a layer that multiplies each row of `x` with each matrix among `tensors`."""
    return prod(x.shape[:-1]) * sum(t.size for t in tensors if t and t.ndim == 2 and not t.is_variable)
