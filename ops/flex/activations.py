"""Activations that no single builtin op computes."""

import numpy as np

from flatlite.ops.composition import Sketch
from flatlite.ops.contract import Prepared, Spec
from flatlite.ops.graph import Context
from flatlite.ops.resolver import guest


@guest("FlexSoftsign")
def softsign(x: Spec, *, context: Context) -> Prepared:
    s = Sketch(context, x)
    return s.gives(s.op("DIV", x, s.op("ADD", s.op("ABS", x), np.ones((), x.dtype))))
