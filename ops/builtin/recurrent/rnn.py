"""Plain recurrent layers: state = activation(weights · x + recurrent weights · state + bias)."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.builtin.recurrent.common import (
    ACTIVATIONS,
    Product,
    batch_of,
    bidirectional_inputs,
    bidirectional_outputs,
    by_input_number,
    expect,
    expect_state,
    known_activation,
    required,
    run_bidirectional,
    steps_first,
    work_of,
)
from flatlite.ops.contract import Prepared, Spec
from flatlite.ops.registry import built_in

BIDIRECTIONAL_INPUTS = 12


class RnnTensors(NamedTuple):
    """The tensors of one plain recurrent layer: Specs at prepare, and arrays in a run."""

    weights: Any  # [units, depth]
    recurrent: Any  # [units, units]
    bias: Any  # [units]
    state: Any  # [batch, units]
    aux: Any = None  # [units, the auxiliary input's depth]

    def units(self) -> int:
        """The number of the layer's outputs, from the Spec of its weights."""
        return required(self.weights, "weights", rank=2).shape[0]


class RnnCell(NamedTuple):
    """A plain recurrent cell: how each of its terms is multiplied, and its activation."""

    weights: Product
    recurrent: Product
    aux: Product | None
    activation: str

    @classmethod
    def of(
        cls, x: Spec, layer: RnnTensors, batch: int, activation: str, asymmetric: bool, aux: Spec | None = None
    ) -> "RnnCell":
        """Check a layer's tensors, and make its cell. `asymmetric` says how inputs meet 8-bit weights."""
        units = layer.units()
        expect(layer.bias, "bias", (units,), np.float32)
        expect_state(layer.state, "state", batch, units, np.float32)
        aux_depth = required(aux, "auxiliary input").shape[-1] if layer.aux else 0
        return cls(
            Product.of(layer.weights, "weights", (units, x.shape[-1]), asymmetric),
            Product.of(layer.recurrent, "recurrent weights", (units, units), asymmetric),
            Product.optional(layer.aux, "auxiliary weights", (units, aux_depth), asymmetric),
            known_activation(activation),
        )

    def run(self, xs: Array, layer: RnnTensors, aux: Array | None = None) -> Array:
        """Map [time, batch, depth] to [time, batch, units], and update the state."""
        results: Array = self.weights.bind(layer.weights)(xs) + layer.bias
        if self.aux and aux is not None:
            results += self.aux.bind(layer.aux)(aux)
        recurrent = self.recurrent.bind(layer.recurrent)
        state = layer.state.reshape(results.shape[1:])
        for row in results:  # each holds a time step's terms from the inputs, and is overwritten with its output
            check_time()
            row[...] = state[...] = ACTIVATIONS[self.activation](row + recurrent(state))
        return results


class Rnn(NamedTuple):
    """The record of RNN, which takes one time step."""

    cell: RnnCell

    def run(self, x: Array, *tensors: Array) -> Array:
        return np.asarray(self.cell.run(x[None], RnnTensors(*tensors))[0])


class SequenceRnn(NamedTuple):
    """The record of UNIDIRECTIONAL_SEQUENCE_RNN. `time_major` says that time is the first axis, and not the batch."""

    cell: RnnCell
    time_major: bool

    def run(self, x: Array, *tensors: Array) -> Array:
        outputs = self.cell.run(steps_first(x, self.time_major), RnnTensors(*tensors))
        return steps_first(outputs, self.time_major)


class BidirectionalRnn(NamedTuple):
    """The record of BIDIRECTIONAL_SEQUENCE_RNN: two layers, whose outputs may be joined along the last axis."""

    forward: RnnCell
    backward: RnnCell
    time_major: bool
    merge_outputs: bool

    def run(self, x: Array, *tensors: Array | None) -> list[Array]:
        forward, backward, aux = _directions(tensors)
        layers = [partial(self.forward.run, layer=forward), partial(self.backward.run, layer=backward)]
        inputs = bidirectional_inputs(x, aux, forward.aux)
        return run_bidirectional(layers, inputs, self.time_major, self.merge_outputs)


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
    """One time step of a plain recurrent layer."""
    layer = RnnTensors(weights, recurrent, bias, state)
    batch = required(x, "input", rank=2).shape[0]
    cell = RnnCell.of(x, layer, batch, fused_activation_function, asymmetric_quantize_inputs)
    return Prepared(Rnn(cell), [x.shaped((batch, layer.units()))], work=work_of(x, *layer))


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
    """A plain recurrent layer over a sequence."""
    layer = RnnTensors(weights, recurrent, bias, state)
    batch = batch_of(required(x, "input", rank=3), time_major)
    cell = RnnCell.of(x, layer, batch, fused_activation_function, asymmetric_quantize_inputs)
    out = x.shaped((*x.shape[:2], layer.units()))
    return Prepared(SequenceRnn(cell, time_major), [out], work=work_of(x, *layer))


@built_in("BIDIRECTIONAL_SEQUENCE_RNN", version=3, types="float32")
def bidirectional_rnn(
    x: Spec,
    *tensors: Spec | None,
    time_major: bool,
    fused_activation_function: str,
    merge_outputs: bool,
    asymmetric_quantize_inputs: bool,
) -> Prepared:
    """Two plain recurrent layers over a sequence, one forward in time and one backward."""
    *layers, aux = _directions(tensors)
    outputs = bidirectional_outputs(x, aux, [layer.units() for layer in layers], merge_outputs)
    inputs = bidirectional_inputs(x, aux, layers[0].aux)
    batch = batch_of(x, time_major)
    forward, backward = (
        RnnCell.of(layer_input, layer, batch, fused_activation_function, asymmetric_quantize_inputs, layer_aux)
        for layer, (layer_input, layer_aux) in zip(layers, inputs, strict=True)
    )
    return Prepared(BidirectionalRnn(forward, backward, time_major, merge_outputs), outputs, work=work_of(x, *tensors))


def _directions(tensors: Sequence[Any]) -> tuple[RnnTensors, RnnTensors, Any]:
    """The forward layer, the backward layer and the auxiliary input, from the inputs that follow the sequence.

    The node has each layer's 4 tensors, then the auxiliary input, and then each layer's auxiliary weights.
    """
    numbered = by_input_number(tensors, BIDIRECTIONAL_INPUTS)
    forward = RnnTensors._make([*numbered[1:5], numbered[10]])
    backward = RnnTensors._make([*numbered[5:9], numbered[11]])
    return forward, backward, numbered[9]
