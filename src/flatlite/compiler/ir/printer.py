"""Tasks as lines of text.

A buffer is t for a tensor or a temporary, c for a constant or v for a variable, and a number. A view adds its type,
each axis as extent:stride, and any offset, all in elements.
"""

from collections.abc import Hashable, Iterator, Sequence

from flatlite.compiler.ir.control import Block, Jump, Label, Part, Scan
from flatlite.compiler.ir.task import Role, Step, Task
from flatlite.compiler.ir.view import View
from flatlite.ops.contract import Spec


def printed(tasks: Sequence[Task]) -> list[str]:
    return list(_Printer().parts(tasks))


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[str, dict[Hashable, int]] = {}

    def parts(self, parts: Sequence[Part]) -> Iterator[str]:
        for part in parts:
            match part:
                case Label(name):
                    yield f"{self.name('label', name)}:"
                case Jump(condition, label):
                    yield f"unless {self.buffer(condition.buffer)} go to {self.name('label', label)}"
                case Scan(tasks, turns, advances):
                    moves = ", ".join(f"{self.buffer(buffer)} by {size} bytes" for buffer, size in advances.items())
                    yield f"{turns} turns, moving {moves}"
                    yield from _indented(self.parts(tasks))
                case Task():
                    yield f"{part.kind} over {list(part.grid)}  # {', '.join(map(str, part.nodes))}".removesuffix(
                        "  # "
                    )
                    kind = part.kind
                    yield from _indented(self.parts(kind.parts) if isinstance(kind, Block) else self.steps(part))

    def steps(self, task: Task) -> Iterator[str]:
        names: dict[Step, str] = {}
        for step in task.steps:
            inputs = [names[earlier] for earlier in step.inputs]
            if step.formula:
                settings = [f"{name}={value}" for name, value in step.formula.parameters.items()]
                text = f"{step.formula.function.__name__}({', '.join(inputs + settings)})"
            else:
                text = " ".join([step.role, *inputs, self.view(step.view) if step.view else str(step.number)])
            if step.role not in (Role.SOURCE, Role.TARGET, Role.STORE):
                names[step] = f"%{len(names)}"
            yield f"{names[step]} = {text}" if step in names else text

    def view(self, view: View) -> str:
        axes = ", ".join(
            f"{extent}:{stride * (extent > 1)}" for extent, stride in zip(view.shape, view.strides, strict=True)
        )
        return f"{self.buffer(view.buffer)} {view.dtype}[{axes}]" + f" + {view.offset}" * bool(view.offset)

    def buffer(self, buffer: Spec) -> str:
        return self.name("v" if buffer.is_variable else "t" if buffer.value is None else "c", buffer)

    def name(self, prefix: str, thing: Hashable) -> str:
        numbers = self._numbers.setdefault(prefix, {})
        return f"{prefix}{numbers.setdefault(thing, len(numbers))}"


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
