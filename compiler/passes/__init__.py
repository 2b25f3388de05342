"""Rewrites of a list of tasks. None of them changes a result."""

from collections.abc import Collection, Sequence

from flatlite.compiler.ir.task import Task
from flatlite.compiler.passes.fusion import fuse_into_producers
from flatlite.compiler.passes.narrow_rows import join_short_rows
from flatlite.compiler.passes.tables import compose_tables
from flatlite.compiler.passes.usage import drop_unused
from flatlite.compiler.passes.views import read_through_copies
from flatlite.ops.contract import Spec


def simplify(tasks: Sequence[Task], shared: Collection[Spec]) -> list[Task]:
    """`shared` are the buffers that others see, which must keep their place and contents."""
    tasks = fuse_into_producers(read_through_copies(tasks, shared), shared)
    tasks = fuse_into_producers(tasks, shared)  # two transposes may just have cancelled
    return [join_short_rows(task) for task in drop_unused([compose_tables(task) for task in tasks], shared)]
