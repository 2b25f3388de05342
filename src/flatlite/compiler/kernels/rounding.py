"""The floating-point mode in which a task's kernel runs, and what that forbids fusion to do.

One formula, `quantized.scale_in_floats`, needs the CPU to round down. The mode holds for a whole kernel, so only
formulas that round no float may share a task with it.
"""

from collections.abc import Sequence

from flatlite.compiler.ir.kinds import Attention, MatMul, Reduce, RowProducts, SparseMatMul
from flatlite.compiler.ir.task import Kind, Step, Task
from flatlite.compiler.kernels import formulas, quantized
from flatlite.jit.targets import FLUSH_OPERANDS, ROUND_DOWN

# The formulas that may be fused into a kernel that rounds down.
EXACT = {
    quantized.scale_in_floats, quantized.finish_codes, quantized.weighted_sum, quantized.requantize, quantized.add,
    quantized.multiply, quantized.prelu, quantized.squared_difference, quantized.look_up, formulas.number,
    formulas.clip, formulas.maximum, formulas.minimum, formulas.select, formulas.convert,
}  # fmt: skip


def float_mode(task: Task) -> int:
    """The bits to set in x86's control register while the task's kernel runs.

    Denormal operands are slow. They matter to functions such as LOG, but a sum of products can take them as 0.
    """
    if _rounds_down(task.steps):
        return ROUND_DOWN
    return FLUSH_OPERANDS if _sums_float_products(task.kind) else 0


def _sums_float_products(kind: Kind) -> bool:
    """Whether it is a float32 matrix product, attention, or a depthwise convolution, which may sum in floats."""
    if isinstance(kind, MatMul):
        return kind.dot.total == "float32"
    if isinstance(kind, RowProducts):
        return not kind.is_integer
    if isinstance(kind, Reduce):
        return kind.how == "dot"
    return isinstance(kind, Attention | SparseMatMul)


def _rounds_down(steps: Sequence[Step]) -> bool:
    return any(step.formula.function is quantized.scale_in_floats for step in steps if step.formula)


def may_fuse(producer: Sequence[Step], consumer: Sequence[Step]) -> bool:
    """Whether the `consumer`'s steps can be fused into the `producer`'s kernel without changing how either rounds."""
    if _rounds_down(consumer):
        return False
    return not _rounds_down(producer) or all(step.formula.function in EXACT for step in consumer if step.formula)
