"""DECAY_L1, from PaddlePaddle: the soft threshold of L1 regularisation."""

from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.registry import built_in


class DecayL1(NamedTuple):
    """The record of a soft threshold: `x` moves towards 0 by `strength × rates`, and stops there.

    `rates` has each element's learning rate. Without it, they are all 1.
    """

    strength: float

    def run(self, x: Array, rates: Array | None = None) -> Array:
        strength = np.float32(self.strength)
        threshold = strength if rates is None else rates * strength
        shrunk = np.where(x > 0, x - threshold, x + threshold)
        return np.where(np.abs(x) <= threshold, np.float32(0), shrunk)


@built_in("DECAY_L1", types="float32")
def decay_l1(x: Spec, rates: Spec | None = None, *, lambda_: float) -> Prepared:
    """PaddlePaddle's soft threshold.

    `y` is 0 where `|x| ≤ t`, else `x − t` where `x > 0`, else `x + t`. The threshold `t` is `lambda × rates`.

    x: float32, of any shape
    rates: float32, shaped like `x`: each element's learning rate, which is otherwise 1
    -> y: float32, shaped like `x`
    lambda: The threshold at a rate of 1
    """
    require(isinstance(lambda_, int | float), f"its lambda is {lambda_!r}, expected a number")
    fits = rates is None or (rates.shape, rates.dtype) == (x.shape, x.dtype)
    require(fits, f"its learning rates are {rates}, expected {x}")
    return Prepared(DecayL1(lambda_), [x])
