"""The rule for Mfcc."""

from collections.abc import Iterator

import numpy as np

from flatlite.base.errors import OpError
from flatlite.compiler.ir.kinds import assign, matmul
from flatlite.compiler.ir.task import Task, Unsupported, apply, need, result
from flatlite.compiler.ir.view import constant, temporary, whole
from flatlite.compiler.kernels import formulas
from flatlite.compiler.lowering.common import converted, inputs
from flatlite.compiler.lowering.rules import rule
from flatlite.jit.functions import log64
from flatlite.jit.targets import DOUBLE_DOT
from flatlite.ops.custom.mfcc import ENERGY_FLOOR
from flatlite.ops.graph import Node


@rule("Mfcc")
def mfcc(node: Node) -> Iterator[Task]:
    """Lower to the bins' square roots and two float64 matrix products: the mel filter bank with a log, and the DCT.

    The filter bank is a constant, so it declines a sample rate that is variable, or that gives no valid filters.
    """
    op = node.op
    power, rate = inputs(node, 2)
    need(rate.value is not None, "its sample rate is not constant")
    try:
        first_bin, filter_bank = op.filter_bank(int(rate.constant().item()), power.shape[-1])
    except OpError as error:
        raise Unsupported(str(error)) from None
    bin_count, channels = filter_bank.shape
    need(bin_count, "no bin is in its range")

    bins = whole(power).reshape(-1, power.shape[-1]).cut(1, first_bin, bin_count)
    frames = bins.shape[0]
    magnitudes = temporary((frames, bin_count), np.float64)
    yield assign(magnitudes, apply(formulas.standard, converted(bins, np.float64), name="sqrt"))

    zero = constant(0, np.float64)
    energy = apply(formulas.clip, result(), low=ENERGY_FLOOR, high=np.inf)
    log_energies = temporary((frames, channels), np.float64)
    yield matmul(DOUBLE_DOT, magnitudes, constant(filter_bank.T), zero, log_energies, apply(log64, energy))

    out = whole(node.outputs[0]).reshape(-1, op.coefficients)
    yield matmul(DOUBLE_DOT, log_energies, constant(op.dct_matrix().T), zero, out, converted(result(), np.float32))
