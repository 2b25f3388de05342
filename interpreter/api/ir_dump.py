"""`inspect --dump`: the tasks that the compiler made of a model, or their machine code."""

from collections.abc import Sequence

from flatlite.base.errors import ArgumentError
from flatlite.compiler.ir.printer import printed
from flatlite.compiler.ir.task import Task
from flatlite.compiler.pipeline import Observer
from flatlite.compiler.schedule.calls import KernelCall
from flatlite.interpreter.api.session import Session
from flatlite.interpreter.delegates.native import NativeDelegate
from flatlite.jit import obstacle
from flatlite.ops.contract import Spec


class Dump(Observer):
    """Collects the lines for each partition that the session compiles from now on."""

    def __init__(self, session: Session, form: str) -> None:
        natives = [delegate for delegate in session.loaded.delegates if isinstance(delegate, NativeDelegate)]
        if not natives:
            raise ArgumentError(
                f"--dump needs the native compiler, but {obstacle() or '--delegate numpy leaves it out'}"
            )
        natives[0].compiler.observer = self
        self._target, self._form = natives[0].target, form
        self._tasks: Sequence[Task] = ()
        self.partitions: list[list[str]] = []

    def tasks(self, after: str, tasks: Sequence[Task], inputs: Sequence[Spec], outputs: Sequence[Spec]) -> None:
        self._tasks = tasks

    def calls(self, calls: Sequence[KernelCall]) -> None:
        lines = printed(self._tasks) if self._form == "ir" else self._assembly(calls)
        self.partitions.append([f"# partition {len(self.partitions)}, for {self._target.name}", *lines])

    def _assembly(self, calls: Sequence[KernelCall]) -> list[str]:
        from flatlite.jit.codegen import assembly
        from flatlite.jit.language import module_text

        by_kernel: dict[str, list[KernelCall]] = {}
        for call in calls:
            by_kernel.setdefault(call.key, []).append(call)
        lines = []
        for number, (first, *others) in enumerate(by_kernel.values()):
            nodes = dict.fromkeys(str(node) for call in (first, *others) for node in call.task.nodes)
            lines += ["", f"# {first.task.kind}: {', '.join(nodes) or 'sliding a row tile'}"]
            text = module_text(first.kernel, f"kernel{number}", self._target)
            lines += assembly(text, self._target).expandtabs().splitlines()
        return lines
