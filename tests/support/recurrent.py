"""Random models of one recurrent op."""

import numpy as np
from ai_edge_litert import interpreter as litert

import flatlite
from flatlite.schema import ModelBuilder
from tests.support.oracle import random_array, run


def flip(rng):
    return bool(rng.random() < 0.5)


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def weights(b, rng, shape, dtype):
    """Float weights, or 8-bit ones of about the same size."""
    if dtype == "float32":
        return b.constant(normal(rng, *shape) / 2)
    codes = rng.integers(-127, 128, shape).astype(np.int8)
    return b.constant(codes.view(dtype), scale=rng.uniform(0.002, 0.008))


def sequence_shape(batch, steps, depth, time_major):
    return (steps, batch, depth) if time_major else (batch, steps, depth)


class Layer:
    """The sizes and features of an LSTM layer, drawn at random unless they are given."""

    def __init__(self, rng, **chosen):
        self.rng = rng
        self.batch, self.steps, self.depth = rng.integers(1, 5, 3).tolist()
        self.cells = int(rng.integers(3, 20))
        self.coupled, self.peephole, self.norm, self.projected, self.time_major = (flip(rng) for _ in range(5))
        self.diagonal = False
        self.clips = {"cell_clip": rng.choice([0, 0.4, 10]), "proj_clip": rng.choice([0, 0.3])}
        vars(self).update(chosen)
        self.outputs = int(rng.integers(1, self.cells + 1)) if self.projected else self.cells

    @property
    def shape(self):
        return sequence_shape(self.batch, self.steps, self.depth, self.time_major)

    def gates(self, make, count=4):
        return [None if self.coupled else make(), *(make() for _ in range(count - 1))]

    def tensors(self, matrix, peephole, bias, norm, states, depth=None):
        """The 23 inputs after the sequence."""
        recurrent = (self.cells,) if self.diagonal else (self.cells, self.outputs)
        projection_bias = self.projected and (self.norm or flip(self.rng))
        return [
            *self.gates(lambda: matrix((self.cells, depth or self.depth))),
            *self.gates(lambda: matrix(recurrent)),
            *(self.gates(peephole, 3) if self.peephole else [None] * 3),
            *self.gates(lambda: bias(self.cells)),
            matrix((self.outputs, self.cells)) if self.projected else None,
            bias(self.outputs) if projection_bias else None,
            *states,
            *(self.gates(norm) if self.norm else [None] * 4),
        ]

    def float_tensors(self, b, dtype="float32", depth=None):
        rng = self.rng
        return self.tensors(
            lambda shape: weights(b, rng, shape, dtype if len(shape) == 2 else "float32"),
            lambda: weights(b, rng, (self.cells,), dtype),
            lambda size: normal(rng, size),
            lambda: normal(rng, self.cells),
            [b.variable((self.batch, self.outputs)), b.variable((self.batch, self.cells))],
            depth,
        )

    def integer_tensors(self, b, cell_scale, state):
        rng = self.rng
        return self.tensors(
            lambda shape: weights(b, rng, shape, "int8"),
            lambda: b.constant(random_array(rng, self.cells, np.int16), scale=rng.uniform(1e-5, 4e-5)),
            lambda size: rng.integers(-5000, 5000, size).astype(np.int32),
            lambda: b.constant(rng.integers(-9000, 9000, self.cells).astype(np.int16), scale=rng.uniform(5e-5, 3e-4)),
            [
                b.variable((self.batch, self.outputs), np.int8, **state),
                b.variable((self.batch, self.cells), np.int16, scale=cell_scale),
            ],
        )


def coding(rng, low=0.004, high=0.02):
    return {"scale": rng.uniform(low, high), "zero_point": int(rng.integers(-30, 30))}


def float_lstm(layer, dtype="float32", **options):
    b = ModelBuilder()
    inputs = [b.input("x", layer.shape), *layer.float_tensors(b, dtype)]
    options = {"fused_activation_function": "TANH", "time_major": layer.time_major, **layer.clips, **options}
    b.output(b.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, **options))
    return b


def assert_hybrid_matches(builder, inputs, runs=2):
    """A last-bit difference in the state can move one of its codes by a step, so a few results may be further off."""
    ours, theirs = (
        np.concatenate(run(api, builder.build(), inputs, runs=runs), axis=None) for api in (flatlite, litert)
    )
    errors = np.abs(ours - theirs) / np.abs(theirs).max(initial=0.01)
    assert np.quantile(errors, 0.25) < 1e-5
    assert errors.max() < 0.03
