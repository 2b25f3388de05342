"""Printing the IR, as `flatlite inspect --dump ir` shows it. The package's docstring has an example.

A task is a line with its kind, its grid and its nodes, and then a line for each step. A step with a value is %0, %1...
A buffer is t for a tensor or a temporary, c for a constant or v for a variable, and a number. A view adds its type,
each axis as extent:stride, and any offset, all in elements.
"""

from collections.abc import Hashable, Iterator, Sequence

from flatlite.compiler.ir.control import Block, Jump, Label, Part, Scan
from flatlite.compiler.ir.task import Role, Step, Task
from flatlite.compiler.ir.view import View
from flatlite.ops.contract import Spec


def printed(tasks: Sequence[Task]) -> list[str]:
    """The tasks as lines of text."""
    return list(_Printer().parts(tasks))


class _Printer:
    """Writes the lines of one listing, and numbers its buffers and labels in the order in which they appear."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[Hashable, int]] = {}  # for each prefix

    def parts(self, parts: Sequence[Part]) -> Iterator[str]:
        """The lines of text for a list of tasks, labels, jumps and scans."""
        for part in parts:
            match part:
                case Label(name):
                    yield f"{self.name('label', name)}:"
                case Jump(condition, label):
                    yield f"unless {self.buffer(condition.buffer)} go to {self.name('label', label)}"
                case Scan(tasks, iterations, advances):
                    moves = ", ".join(f"{self.buffer(buffer)} by {size} bytes" for buffer, size in advances.items())
                    yield f"{iterations} iterations, moving {moves}"
                    yield from _indented(self.parts(tasks))
                case Task():
                    yield from self.task(part)

    def task(self, task: Task) -> Iterator[str]:
        """A task's heading, and under it its steps or, for a block, its parts."""
        heading = f"{task.kind} over {list(task.grid)}"
        if task.nodes:
            heading += f"  # {', '.join(map(str, task.nodes))}"
        yield heading
        body = self.parts(task.kind.parts) if isinstance(task.kind, Block) else self.steps(task)
        yield from _indented(body)

    def steps(self, task: Task) -> Iterator[str]:
        """A line for each of a task's steps."""
        names: dict[Step, str] = {}
        for step in task.steps:
            inputs = [names[earlier] for earlier in step.inputs]
            if step.formula:
                settings = [f"{name}={value}" for name, value in step.formula.parameters.items()]
                text = f"{step.formula.function.__name__}({', '.join(inputs + settings)})"
            else:
                subject = self.view(step.view) if step.view else str(step.number)
                text = " ".join([step.role, *inputs, subject])
            if step.role in (Role.SOURCE, Role.TARGET, Role.STORE):
                yield text
            else:
                names[step] = f"%{len(names)}"
                yield f"{names[step]} = {text}"

    def view(self, view: View) -> str:
        """A view's text. The stride of an axis with one position means nothing, and is shown as 0."""
        axes = [
            f"{extent}:{stride if extent > 1 else 0}" for extent, stride in zip(view.shape, view.strides, strict=True)
        ]
        text = f"{self.buffer(view.buffer)} {view.dtype}[{', '.join(axes)}]"
        return f"{text} + {view.offset}" if view.offset else text

    def buffer(self, buffer: Spec) -> str:
        if buffer.is_variable:
            return self.name("v", buffer)
        return self.name("t" if buffer.value is None else "c", buffer)

    def name(self, prefix: str, thing: Hashable) -> str:
        """The prefix and the thing's number, which is the next free one if the thing is new."""
        numbers = self._numbers.setdefault(prefix, {})
        return f"{prefix}{numbers.setdefault(thing, len(numbers))}"


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
