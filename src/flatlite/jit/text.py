"""A writer of LLVM IR as text. Building llvmlite's IR objects first would take longer than compiling."""

from collections.abc import Sequence


class FunctionText:
    """The text of one LLVM function, to which instructions are appended.

    Values, types and blocks are all strings. The function takes a pointer, `%arguments`, and returns a 64-bit word. A
    result is named by its line, as in `%12`, so its name also tells where to find its instruction.
    """

    def __init__(self) -> None:
        self.parameters = ["ptr %arguments"]
        self.block = "b0"  # the one being written
        self._block_count = 1
        self._lines: list[str] = []
        self._prologue: dict[str, str] = {}  # the instructions that open the function, with their results' names
        self._declarations: dict[str, str] = {}  # by the name of the function that is called
        self._branches: list[range] = []  # the lines of each closed branch that lies in no other

    def value(self, instruction: str) -> str:
        """Append an instruction, and return the name of its result."""
        name = f"%{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        """Append an instruction that has no result."""
        self._lines.append(instruction)

    def call(self, name: str, result: str, arguments: Sequence[tuple[str, str]]) -> str:
        """Append a call, declaring the function if it is new. Return the result's name, or "" if it is void.

        `result` is the return type, and each argument is a type and a value.
        """
        if name not in self._declarations:
            types = ", ".join(argument_type for argument_type, _ in arguments)
            self._declarations[name] = f"declare {result} @{name}({types})"
        operands = ", ".join(map(" ".join, arguments))
        instruction = f"call {result} @{name}({operands})"
        if result != "void":
            return self.value(instruction)
        self.do(instruction)
        return ""

    def new_block(self) -> str:
        """A fresh label for a basic block, which starts only when it is given to `open`."""
        self._block_count += 1
        return f"b{self._block_count}"

    def open(self, block: str) -> None:
        """Start a basic block. The one before it must have ended in a branch or a return."""
        self.block = block
        self._lines.append(f"{block}:")

    @property
    def line(self) -> int:
        """The number of the next line."""
        return len(self._lines)

    def close_branch(self, first_line: int) -> None:
        """Note that the lines from `first_line` up to here may be skipped when the function runs."""
        while self._branches and self._branches[-1].start >= first_line:
            self._branches.pop()
        self._branches.append(range(first_line, self.line))

    def is_available(self, value: str) -> bool:
        """Whether a value is computed on every path that leads here: whether its definition dominates this line."""
        is_named_by_line = value.startswith("%") and value[1:].isdigit()
        if not is_named_by_line:
            return True
        line = int(value[1:])
        return not any(line in branch for branch in self._branches)

    def add_source(self, phi: str, value: str, block: str) -> None:
        """Extend a phi node that is already written: it takes `value` when control comes from `block`."""
        self._lines[int(phi[1:])] += f", [{value}, %{block}]"

    def at_start(self, instruction: str) -> str:
        """The result of an instruction in the entry block, which runs once however often it is asked for."""
        return self._prologue.setdefault(instruction, f"%first{len(self._prologue)}")

    def stack_slot(self, size: int, alignment: int) -> str:
        """A pointer to `size` new bytes on the stack."""
        # The numbered comment keeps `at_start` from merging two slots of one size.
        return self.at_start(f"alloca [{size} x i8], align {alignment} ; {len(self._prologue)}")

    def module(self, name: str, *, is_hidden: bool = False) -> str:
        """The text of a module that defines this function as `name`. No shared library exports one that is hidden."""
        visibility = "hidden " if is_hidden else ""
        head = [f"define {visibility}i64 @{name}({', '.join(self.parameters)}) nounwind {{", "b0:"]
        prologue = [f"{result} = {instruction}" for instruction, result in self._prologue.items()]
        return "\n".join([*self._declarations.values(), *head, *prologue, *self._lines, "unreachable", "}"])
