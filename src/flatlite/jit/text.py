"""One function of LLVM's IR, written straight as text: building objects first would take longer than compiling."""

from collections.abc import Sequence


class FunctionText:
    """Values, types and blocks are all strings. The function takes a pointer, `%arguments`, and returns a word."""

    def __init__(self) -> None:
        self.block = "b0"  # the one being written
        self._blocks = 1
        self._lines: list[str] = []
        self._first: dict[str, str] = {}
        self._declarations: dict[str, str] = {}
        self._branches: list[range] = []  # the lines of each closed branch that lies in no other

    def value(self, instruction: str) -> str:
        """Append an instruction, and name its result by its line."""
        name = f"%{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def call(self, name: str, result: str, arguments: Sequence[tuple[str, str]]) -> str:
        """`arguments` are types and values."""
        if name not in self._declarations:
            self._declarations[name] = f"declare {result} @{name}({', '.join(kind for kind, _ in arguments)})"
        instruction = f"call {result} @{name}({', '.join(map(' '.join, arguments))})"
        if result != "void":
            return self.value(instruction)
        self.do(instruction)
        return ""

    def new_block(self) -> str:
        self._blocks += 1
        return f"b{self._blocks}"

    def open(self, block: str) -> None:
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
        """Whether a value is computed on every path that leads here."""
        is_result = value.startswith("%") and value[1:].isdigit()
        return not (is_result and any(int(value[1:]) in branch for branch in self._branches))

    def add_source(self, phi: str, value: str, block: str) -> None:
        self._lines[int(phi[1:])] += f", [{value}, %{block}]"

    def at_start(self, instruction: str) -> str:
        """The result of an instruction that runs once, however often it is asked for."""
        return self._first.setdefault(instruction, f"%first{len(self._first)}")

    def stack_slot(self, size: int, alignment: int) -> str:
        return self.at_start(f"alloca [{size} x i8], align {alignment} ; {len(self._first)}")

    def module(self, name: str) -> str:
        head = f"define i64 @{name}(ptr %arguments) nounwind {{", "b0:"
        first = [f"{name} = {instruction}" for instruction, name in self._first.items()]
        return "\n".join([*self._declarations.values(), *head, *first, *self._lines, "unreachable", "}"])
