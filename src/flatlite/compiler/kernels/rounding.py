"""How a kernel rounds floats. One formula rounds down, so only those that round no float may share a task with it."""

from collections.abc import Sequence

from flatlite.compiler.ir.kinds import Attention, MatMul, Reduce
from flatlite.compiler.ir.task import Step, Task
from flatlite.compiler.kernels import formulas, quantized
from flatlite.jit.targets import FLUSH_OPERANDS, ROUND_DOWN

EXACT = {
    quantized.scale_in_floats, quantized.finish_codes, quantized.weighted_sum, quantized.requantize, quantized.add,
    quantized.multiply, quantized.prelu, quantized.squared_difference, quantized.look_up, formulas.number,
    formulas.clip, formulas.maximum, formulas.minimum, formulas.select, formulas.convert,
}  # fmt: skip


def float_mode(task: Task) -> int:
    """Denormal inputs and weights matter to functions such as LOG, but not to a sum of products."""
    kind = task.kind
    multiplies = kind.dot.x == "float32" if isinstance(kind, MatMul) else isinstance(kind, Reduce) and kind.how == "dot"
    return ROUND_DOWN if rounds_down(task.steps) else FLUSH_OPERANDS * (multiplies or isinstance(kind, Attention))


def rounds_down(steps: Sequence[Step]) -> bool:
    return any(step.formula.function is quantized.scale_in_floats for step in steps if step.formula)


def may_join(producer: Sequence[Step], consumer: Sequence[Step]) -> bool:
    if rounds_down(consumer):
        return False
    return not rounds_down(producer) or all(step.formula.function in EXACT for step in consumer if step.formula)
