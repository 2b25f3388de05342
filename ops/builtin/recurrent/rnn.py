"""Plain recurrent layers: state = activation(weights · x + recurrent weights · state + bias)."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.builtin.recurrent.common import (
    ACTIVATIONS,
    Product,
    batch_of,
    both_ways,
    both_ways_outputs,
    expect,
    expect_state,
    known_activation,
    present,
    route,
    steps_first,
    work_of,
)
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.registry import built_in


class RnnTensors(NamedTuple):
    """Specs at prepare, and arrays in a run."""

    weights: Any
    recurrent: Any
    bias: Any
    state: Any
    aux: Any = None

    def units(self) -> int:
        return present(self.weights, "weights", rank=2).shape[0]


class RnnCell(NamedTuple):
    weights: Product
    recurrent: Product
    aux: Product | None
    activation: str

    @classmethod
    def of(
        cls, x: Spec, t: RnnTensors, batch: int, activation: str, asymmetric: bool, aux: Spec | None = None
    ) -> "RnnCell":
        units = t.units()
        expect(t.bias, "bias", (units,), np.float32)
        expect_state(t.state, "state", batch, units, np.float32)
        aux_depth = present(aux, "auxiliary input").shape[-1] if t.aux else 0
        return cls(
            Product.of(t.weights, "weights", (units, x.shape[-1]), asymmetric),
            Product.of(t.recurrent, "recurrent weights", (units, units), asymmetric),
            t.aux and Product.of(t.aux, "auxiliary weights", (units, aux_depth), asymmetric),
            known_activation(activation),
        )

    def run(self, xs: Array, t: RnnTensors, aux: Array | None = None) -> Array:
        """Map [time, batch, depth] to [time, batch, units], and update the state."""
        results: Array = self.weights.by(t.weights)(xs) + t.bias
        if self.aux and aux is not None:
            results += self.aux.by(t.aux)(aux)
        recurrent, state = self.recurrent.by(t.recurrent), t.state.reshape(results.shape[1:])
        for row in results:
            check_time()
            row[...] = state[...] = ACTIVATIONS[self.activation](row + recurrent(state))
        return results


class Rnn(NamedTuple):
    cell: RnnCell

    def run(self, x: Array, *tensors: Array) -> Array:
        return np.asarray(self.cell.run(x[None], RnnTensors(*tensors))[0])


class SequenceRnn(NamedTuple):
    cell: RnnCell
    time_major: bool

    def run(self, x: Array, *tensors: Array) -> Array:
        return steps_first(self.cell.run(steps_first(x, self.time_major), RnnTensors(*tensors)), self.time_major)


class BidirectionalRnn(NamedTuple):
    forward: RnnCell
    backward: RnnCell
    time_major: bool
    merge_outputs: bool

    def run(self, x: Array, *tensors: Array | None) -> list[Array]:
        forward, backward, aux = _directions(*tensors)
        layers = [partial(self.forward.run, t=forward), partial(self.backward.run, t=backward)]
        return both_ways(layers, route(x, aux, forward.aux), self.time_major, self.merge_outputs)


@built_in("RNN", version=3, types="float32")
def rnn(
    x: Spec,
    weights: Spec,
    recurrent: Spec,
    bias: Spec,
    state: Spec,
    *,
    fused_activation_function: str,
    asymmetric_quantize_inputs: bool,
) -> Prepared:
    t, batch = RnnTensors(weights, recurrent, bias, state), present(x, "input", rank=2).shape[0]
    cell = RnnCell.of(x, t, batch, fused_activation_function, asymmetric_quantize_inputs)
    return Prepared(Rnn(cell), [x.shaped((batch, t.units()))], work=work_of(x, *t))


@built_in("UNIDIRECTIONAL_SEQUENCE_RNN", version=3, types="float32")
def sequence_rnn(
    x: Spec,
    weights: Spec,
    recurrent: Spec,
    bias: Spec,
    state: Spec,
    *,
    time_major: bool,
    fused_activation_function: str,
    asymmetric_quantize_inputs: bool,
) -> Prepared:
    t, batch = RnnTensors(weights, recurrent, bias, state), batch_of(present(x, "input", rank=3), time_major)
    cell = RnnCell.of(x, t, batch, fused_activation_function, asymmetric_quantize_inputs)
    return Prepared(SequenceRnn(cell, time_major), [x.shaped((*x.shape[:2], t.units()))], work=work_of(x, *t))


@built_in("BIDIRECTIONAL_SEQUENCE_RNN", version=3, types="float32")
def bidirectional_rnn(
    x: Spec,
    *tensors: Spec | None,
    time_major: bool,
    fused_activation_function: str,
    merge_outputs: bool,
    asymmetric_quantize_inputs: bool,
) -> Prepared:
    require(len(tensors) < 12, f"it has {1 + len(tensors)} inputs, expected at most 12")
    *layers, aux = _directions(*tensors)
    outputs = both_ways_outputs(x, aux, [t.units() for t in layers], merge_outputs)
    forward, backward = (
        RnnCell.of(source, t, batch_of(x, time_major), fused_activation_function, asymmetric_quantize_inputs, extra)
        for t, (source, extra) in zip(layers, route(x, aux, layers[0].aux), strict=True)
    )
    return Prepared(BidirectionalRnn(forward, backward, time_major, merge_outputs), outputs, work=work_of(x, *tensors))


def _directions(*tensors: Any) -> tuple[RnnTensors, RnnTensors, Any]:
    """The forward layer, the backward layer and the auxiliary input."""
    t = [*tensors, *[None] * (11 - len(tensors))]
    return RnnTensors._make([*t[:4], t[9]]), RnnTensors._make([*t[4:8], t[10]]), t[8]
