"""A listing of what the native compiler made of a model: its tasks (the IR), or their machine code."""

from collections.abc import Sequence

from flatlite.compiler.ir.printer import printed
from flatlite.compiler.ir.task import Task
from flatlite.compiler.pipeline import Observer
from flatlite.compiler.schedule.calls import KernelCall
from flatlite.jit.targets import Target
from flatlite.ops.contract import Spec


class IRDump(Observer):
    """An observer of the compiler that collects a listing of each partition. `form` is "ir" or "asm"."""

    def __init__(self, target: Target, form: str) -> None:
        self._target = target
        self._form = form
        self._latest_tasks: Sequence[Task] = ()
        self.partitions: list[list[str]] = []  # the lines of each

    def tasks(self, after: str, tasks: Sequence[Task], inputs: Sequence[Spec], outputs: Sequence[Spec]) -> None:
        self._latest_tasks = tasks

    def calls(self, calls: Sequence[KernelCall]) -> None:
        lines = printed(self._latest_tasks) if self._form == "ir" else self._assembly(calls)
        self.partitions.append([f"# partition {len(self.partitions)}, for {self._target.name}", *lines])

    def _assembly(self, calls: Sequence[KernelCall]) -> list[str]:
        """The machine code of each distinct kernel, under a comment that names the ops which call it."""
        from flatlite.jit.codegen import assembly
        from flatlite.jit.language import module_text

        by_kernel: dict[str, list[KernelCall]] = {}
        for call in calls:
            by_kernel.setdefault(call.key, []).append(call)
        lines = []
        for number, kernel_calls in enumerate(by_kernel.values()):
            first = kernel_calls[0]
            nodes = dict.fromkeys(str(node) for call in kernel_calls for node in call.task.nodes)
            lines += ["", f"# {first.task.kind}: {', '.join(nodes) or 'sliding a row tile'}"]
            text = module_text(first.kernel, f"kernel{number}", self._target)
            lines += assembly(text, self._target).expandtabs().splitlines()
        return lines
