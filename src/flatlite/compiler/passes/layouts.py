"""A product of a few rows with a matrix that is not constant transposes those rows, and reads the matrix as it lies.

    before    t = transpose(keys)       after    t = transpose(x)
              out = x @ t                        transpose(out) = keys @ t

The kernel's vectors run along the columns of its second factor, so selection copies a matrix that lies the other way.
For one token against a KV cache, that would transpose the whole cache. As (A B)ᵀ = Bᵀ Aᵀ, the factors can swap, and
only the few rows are transposed. Each sum keeps its order. The copy that is spared is left for `dead_code`.
"""

from collections.abc import Collection, Sequence

from flatlite.compiler.ir.kinds import assign, matmul
from flatlite.compiler.ir.task import Task, result
from flatlite.compiler.ir.view import View, temporary
from flatlite.compiler.passes.rewriting import before_copies, is_plain_product, with_last_axes_swapped
from flatlite.compiler.passes.usage import Usage
from flatlite.compiler.tuning import Tuning
from flatlite.jit.targets import FLOAT_DOT
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import size_hint


def swap_factors(tuning: Tuning, tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """Swap the factors of each plain product that has few rows, and whose second factor needs transposing."""
    usage = Usage(tasks, shared)
    rewritten = []
    for task in tasks:
        parts = [task]
        if is_plain_product(task) and _has_few_rows(tuning, task):
            matrix = before_copies(usage, task.operands[1].view, task)  # [*batch, rows, columns, depth]
            if matrix.strides[-2] != 1:
                parts = _swapped(task, matrix)
        for part in parts:
            part.nodes = list(task.nodes)
        rewritten += parts
    return rewritten


def _has_few_rows(tuning: Tuning, product: Task) -> bool:
    """Whether the product's rows are few, both in themselves and beside its columns."""
    rows, columns = (size_hint(extent) for extent in product.grid[-2:])
    return rows <= min(tuning.few_rows, columns // tuning.min_swapped_columns_per_row)


def _swapped(product: Task, matrix: View) -> list[Task]:
    """A copy that transposes the product's rows, and the product with `matrix` as its first factor."""
    x = product.operands[0].view.at(-2, 0)
    zero = product.operands[2].view.strided((), ())
    out = product.steps[-1].view
    # It has the shape of x, but its rows are what lies side by side.
    transposed = with_last_axes_swapped(temporary(with_last_axes_swapped(x).shape, x.dtype))
    as_weights = transposed.insert(len(out.shape) - 2)
    swapped = matmul(FLOAT_DOT, matrix.at(-3, 0), as_weights, zero, with_last_axes_swapped(out), result())
    return [assign(transposed, x), swapped]
