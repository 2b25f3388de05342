"""Activations, and the gradients of functions of one element."""

from collections.abc import Callable
from typing import Any

import numpy as np

from flatlite.ops.contract import Prepared, Spec
from flatlite.ops.flex.renamed import FLOATS, REALS
from flatlite.ops.flex.tracing import ArrayOrTracer, require_arity, require_shape, traced, traced_as
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

relu = traced_as("RELU")(lambda x: np.maximum(x, 0))
relu6 = traced_as("RELU6")(lambda x: np.clip(x, 0, 6))
elu = traced_as("ELU")(lambda x: np.where(x < 0, np.expm1(x), x))
sigmoid = traced_as("LOGISTIC")(lambda x: 1 / (1 + np.exp(-x)))


@traced_as("LOG_SOFTMAX")
def log_softmax(x: ArrayOrTracer) -> ArrayOrTracer:
    exponents = x - x.max(axis=-1, keepdims=True, initial=-np.inf)
    return exponents - np.log(np.exp(exponents).sum(axis=-1, keepdims=True))


softmax = traced_as("SOFTMAX", beta=1.0)(lambda x: np.exp(log_softmax(x)))


def softplus(x: ArrayOrTracer) -> ArrayOrTracer:
    """No builtin op is log1p, so this undoes the rounding of 1 + small."""
    small = np.exp(-abs(x))
    rounded = 1 + small
    return relu(x) + np.where(rounded == 1, small, np.log(rounded) * small / (rounded - 1))


def _elementwise(formula: Callable[..., Any]) -> Callable[..., Prepared]:
    def prepare(x: Spec, *others: Spec, context: Context) -> Prepared:
        require_arity(formula, x, *others)
        for other in others:
            require_shape(other, x.shape, "second input")
        return traced(formula, context, x, *others)

    return prepare


# g is the gradient at the function's result y, and x its argument.
_OF_REALS: dict[str, Callable[..., Any]] = {
    "FlexRelu": relu,
    "FlexRelu6": relu6,
    "FlexReluGrad": lambda g, x: g * (x > 0).astype(g.dtype),
    "FlexRelu6Grad": lambda g, x: g * ((x > 0) & (x < 6)).astype(g.dtype),
}
_OF_FLOATS: dict[str, Callable[..., Any]] = {
    "FlexElu": elu,
    "FlexSelu": lambda x: SELU_SCALE * np.where(x < 0, SELU_ALPHA * elu(x), x),
    "FlexSoftplus": softplus,
    "FlexSoftsign": lambda x: x / (abs(x) + 1),
    "FlexSoftmax": softmax,
    "FlexLogSoftmax": log_softmax,
    "FlexEluGrad": lambda g, y: np.where(y < 0, g * (y + 1), g),
    "FlexSeluGrad": lambda g, y: g * np.where(y < 0, y + SELU_SCALE * SELU_ALPHA, SELU_SCALE),
    "FlexSoftplusGrad": lambda g, x: g * sigmoid(x),
    "FlexSoftsignGrad": lambda g, x: g / np.square(abs(x) + 1),
    "FlexSigmoidGrad": lambda y, g: g * y * (1 - y),
    "FlexTanhGrad": lambda y, g: g * (1 - y * y),
    "FlexSqrtGrad": lambda y, g: 0.5 * g / y,
    "FlexRsqrtGrad": lambda y, g: -0.5 * (g * y) * (y * y),
    **dict.fromkeys(["FlexReciprocalGrad", "FlexInvGrad"], lambda y, g: -g * y * y),
}
for _types, _formulas in (REALS, _OF_REALS), (FLOATS, _OF_FLOATS):
    for _name, _formula in _formulas.items():
        foreign_op(_name, types=_types)(_elementwise(_formula))


@foreign_op("FlexLeakyRelu", types=FLOATS)
def leaky_relu(x: Spec, *, context: Context, alpha: float = 0.2) -> Prepared:
    return traced(traced_as("LEAKY_RELU", alpha=alpha)(lambda x: np.where(x > 0, x, x * alpha)), context, x)


@foreign_op("FlexLeakyReluGrad", types=FLOATS)
def leaky_relu_gradient(gradient: Spec, x: Spec, *, context: Context, alpha: float = 0.2) -> Prepared:
    return _elementwise(lambda g, x: np.where(x > 0, g, g * alpha))(gradient, x, context=context)
