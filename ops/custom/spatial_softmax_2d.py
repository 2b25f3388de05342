"""SPATIAL_SOFTMAX_2D, from Poplibs: a soft argmax over each 2-D field."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.registry import built_in


class SpatialSoftmax(NamedTuple):
    """The record of each field's expected position: `Σ softmax(field / temperature) × (y, x)`, each from −1 to 1."""

    normalised_axes: Shape  # those of the softmax; none to leave it out

    def run(self, fields: Array, temperature: Array) -> Array:
        mass = fields * (1 / temperature.reshape(()))
        axes = self.normalised_axes
        if axes:
            mass = np.exp(mass - mass.max(axis=axes, keepdims=True, initial=-np.inf))
            mass /= mass.sum(axis=axes, keepdims=True)
        ys, xs = (np.linspace(-1, 1, size, dtype=np.float32) for size in fields.shape[1:])
        return np.stack([mass.sum(axis=2) @ ys, mass.sum(axis=1) @ xs], axis=1)


@built_in("SPATIAL_SOFTMAX_2D", types="float32")
def spatial_softmax_2d(
    fields: Spec, temperature: Spec, *, disable_softmax: bool = False, joint: bool = False
) -> Prepared:
    """Poplibs' spatial softmax: each field's expected position.

    With `p = softmax(fields / temperature)`, `positions[f] = Σ p[f, i, j] × (y[i], x[j])`. Each coordinate runs evenly
    from −1 to 1, and is −1 on an axis of size 1.

    fields: float32 `[fields, height, width]`
    temperature: One float32
    -> positions: float32 `[fields, 2]`, as (y, x)
    disable_softmax: Take `p = fields / temperature`
    joint: Take one softmax over all the fields, and not one for each
    """
    require(fields.ndim == 3, f"its input is {fields}, expected [fields, height, width]")
    is_scalar = temperature.dtype == np.float32 and temperature.size == 1
    require(is_scalar, f"its temperature is {temperature}, expected one float32")
    require(disable_softmax in (0, 1) and joint in (0, 1), "its options disable_softmax and joint must be booleans")
    axes: Shape
    if disable_softmax:
        axes = ()
    elif joint:
        axes = (0, 1, 2)
    else:
        axes = (1, 2)
    return Prepared(SpatialSoftmax(axes), [Spec((fields.shape[0], 2))])
