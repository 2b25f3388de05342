"""The kernel language: a kernel is a Python function that is given a `Builder` and `MemRef`s, and emits code.

A size is a Python integer, or a value if it is known only at run time.
`with` emits a loop or a branch, and a plain `for` unrolls.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from flatlite.base.integers import round_up
from flatlite.jit.memref import Addressing, Index, Lanes, MemRef, Position, Size
from flatlite.jit.targets import Target
from flatlite.jit.text import FunctionText
from flatlite.jit.values import I64, Numeric, Value


class Local:
    """A value that loops and branches may change."""

    __slots__ = ("_value",)

    def __init__(self, value: Value) -> None:
        self._value = value

    @property
    def value(self) -> Value:
        return self._value

    @value.setter
    def value(self, new: Numeric) -> None:
        new = self._value.k.unify(self._value, new)[1]
        if new.lanes != self._value.lanes:
            raise TypeError(f"a variable of {self._value.lanes} lanes cannot hold {new.lanes}")
        self._value = new


class Builder(Addressing):
    """Emits one function, which takes the address of its 64-bit `arguments` and returns 0 unless it fails."""

    def __init__(self, target: Target) -> None:
        super().__init__(FunctionText(), target)
        self.arguments = MemRef(self, "%arguments", I64, (0,), (1,))
        self._variables: list[Local] = []

    def variable(self, value: Value) -> Local:
        self._variables.append(variable := Local(value))
        return variable

    def is_in_scope(self, variable: Local) -> bool:
        """Whether loops and branches still carry its changes."""
        return variable in self._variables

    @contextmanager
    def scope(self) -> Iterator[None]:
        """The variables made inside are forgotten at the end, so later loops do not carry them."""
        count, known = len(self._variables), dict(self._known)
        yield
        del self._variables[count:]
        self._known = known

    def _merge(self, variables: Sequence[Local], earlier: Sequence[Value], source: str) -> list[str]:
        """Open the current block with a choice for each variable, which is `earlier` when coming from `source`."""
        choices = [self.emit.value(f"phi {value.type} [{value.code}, %{source}]") for value in earlier]
        for variable, value, choice in zip(variables, earlier, choices, strict=True):
            variable.value = value.like(choice)
        return choices

    @contextmanager
    def repeat(self) -> Iterator[Local]:
        """Run the block, and again for as long as it leaves the variable that it is given true."""
        emit, variables = self.emit, list(self._variables)
        before, body = emit.block, emit.new_block()
        emit.do(f"br label %{body}")
        emit.open(body)
        choices = self._merge(variables, [variable.value for variable in variables], before)
        with self.scope():
            yield (again := self.variable(self.constant(1, bool)))
        for variable, choice in zip(variables, choices, strict=True):
            emit.add_source(choice, variable.value.code, emit.block)
        after = emit.new_block()
        emit.do(f"br {again.value.typed}, label %{body}, label %{after}")
        emit.open(after)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        emit, variables = self.emit, list(self._variables)
        before, earlier = emit.block, [variable.value for variable in variables]
        body, after = emit.new_block(), emit.new_block()
        emit.do(f"br {condition.typed}, label %{body}, label %{after}")
        emit.open(body)
        first_line = emit.line
        with self.scope():
            yield
        emit.close_branch(first_line)
        changed = [(v, old, v.value) for v, old in zip(variables, earlier, strict=True) if v.value is not old]
        last = emit.block
        emit.do(f"br label %{after}")
        emit.open(after)
        choices = self._merge([v for v, _, _ in changed], [old for _, old, _ in changed], before)
        for choice, (_, _, new) in zip(choices, changed, strict=True):
            emit.add_source(choice, new.code, last)

    @contextmanager
    def skippable(self) -> Iterator[str]:
        """Gives its end, for `skip_to`. Variables that were made before it leave it as they entered."""
        earlier = [(variable, variable.value) for variable in self._variables]
        first_line = self.emit.line
        with self.scope():
            yield (end := self.emit.new_block())
        self.emit.close_branch(first_line)
        # An inner loop gives every variable a new name, which does not exist on a path that skips that loop.
        for variable, value in earlier:
            variable.value = value
        self.emit.do(f"br label %{end}")
        self.emit.open(end)

    def skip_to(self, end: str) -> None:
        self.emit.do(f"br label %{end}")
        self.emit.open(self.emit.new_block())

    @contextmanager
    def loop(self, start: Position, stop: Position | None = None) -> Iterator[Index]:
        """A loop over `range(start, stop)`, or over `range(start)`."""
        start, stop = (0, start) if stop is None else (start, stop)
        turns = Index.of(stop) - start
        if not turns.terms and turns.constant == 1:
            with self.scope():
                yield Index.of(start)
        elif not turns.terms and turns.constant > 1:
            yield from self._turns(start, stop)
        else:
            with self.when(self.number(start) < self.number(stop)):
                yield from self._turns(start, stop)

    def _turns(self, start: Position, stop: Position) -> Iterator[Index]:
        with self.scope():
            end, counter = self.number(stop), self.variable(self.number(start))
            with self.repeat() as again:
                yield Index.of(counter.value)
                counter.value += 1
                again.value = counter.value != end

    def grid(self, shape: Sequence[Size]) -> Iterator[tuple[Index, ...]]:
        """Nested loops, as `for position in k.grid(shape)`."""
        if not shape:
            yield ()
            return
        with self.loop(shape[0]) as first:
            for rest in self.grid(shape[1:]):
                yield first, *rest

    def tiles(self, extent: Size, size: int) -> Iterator[tuple[Index, int]]:
        """Cover `extent` with (start, count): the `for` body is emitted as a loop of whole tiles, then for the rest.

        The rest of a run-time extent goes in smaller tiles.
        """
        if not isinstance(extent, int):
            done = Index.of(0)
            for count in sorted({size, max(size // 2, 1) if size > 3 else 1, 1}, reverse=True):
                turns = self.divmod(Index.of(extent) - done, count)[0]
                with self.loop(turns) as tile:
                    yield done + tile * count, count
                done += turns * count
            return
        whole, rest = divmod(extent, size)
        if whole:
            with self.loop(whole) as tile:
                yield tile * size, size
        if rest:
            with self.scope():
                yield Index.of(whole * size), rest

    def span(self, start: Position, count: int) -> Lanes:
        """`count` positions from `start`, in as few whole vectors as hold them."""
        return Lanes(Index.of(start), count, round_up(count, self.target.lanes))

    def lanes(self, extent: Size, width: int | None = None) -> Iterator[Lanes]:
        """Cover `extent` with vectors, as `for columns in k.lanes(n)`; the last may be shorter or partly filled.

        The rest of a run-time extent goes one vector at a time.
        """
        width, lanes = width or self.target.lanes, self.target.lanes
        if isinstance(extent, int):
            for start, count in self.tiles(extent, width):
                yield self.span(start, count)
            return
        whole, rest = self.divmod(extent, width)
        with self.loop(whole) as tile:
            yield self.span(tile * width, width)
        with self.loop(self.divmod(rest + (lanes - 1), lanes)[0]) as vector:
            left = self.minimum(self.number(rest - vector * lanes), lanes)
            yield Lanes(whole * width + vector * lanes, left, lanes)

    def divmod(self, position: Position, divisor: Size) -> tuple[Index, Index]:
        """Quotient and remainder of a position that is not negative."""
        index = Index.of(position)
        if isinstance(divisor, int) and all(factor % divisor == 0 for _, factor in index.terms.values()):
            terms = {code: (value, factor // divisor) for code, (value, factor) in index.terms.items()}
            quotient = Index(terms, index.constant // divisor)
        else:
            number = self.number(index)
            quotient = Index.of(number.like(self.emit.value(f"udiv {number.typed}, {self.number(divisor).code}")))
        return quotient, index - self.times(quotient, divisor)

    def pointer(self, address: Value) -> str:
        return self.emit.value(f"inttoptr {address.typed} to ptr")

    def array(self, base: str, dtype: Any, shape: Any = (0,), strides: Any = (1,), offset: Position = 0) -> MemRef:
        return MemRef(self, base, dtype, shape, strides, offset)

    def is_same_place(self, a: MemRef, b: MemRef) -> Value:
        return Value(self, self.emit.value(f"icmp eq ptr {a.pointer()}, {b.pointer()}"), bool)

    def stack_array(self, shape: tuple[int, int], dtype: Any) -> MemRef:
        slot = self.emit.stack_slot(shape[0] * shape[1] * dtype.itemsize, self.target.vector_bytes)
        return MemRef(self, slot, dtype, shape, (shape[1], 1))

    def words(self, address: Value) -> MemRef:
        """The 64-bit integers from `address` on."""
        return self.array(self.pointer(address), I64)

    def finish(self, status: Numeric = 0) -> None:
        """Leave the function."""
        self.emit.do(f"ret {self._word(status)}")
        self.emit.open(self.emit.new_block())

    def require(self, condition: Value, culprit: Value | None = None) -> None:
        """Stop the run with an error unless `condition` holds; `culprit` is a number to report."""
        with self.when(~condition):
            self.arguments[0] = 0 if culprit is None else culprit.astype(I64)
            self.finish(1)

    def call_at(self, function: Value, arguments: MemRef) -> Value:
        """Call another kernel by its address."""
        return Value(self, self.emit.value(f"call i64 {self.pointer(function)}(ptr {arguments.pointer()})"), I64)

    def atomic_load(self, words: MemRef, position: Position) -> Value:
        return Value(self, self.emit.value(f"load atomic i64, ptr {words.pointer(position)} acquire, align 8"), I64)

    def atomic_store(self, words: MemRef, position: Position, value: Numeric) -> None:
        self.emit.value(f"atomicrmw xchg ptr {words.pointer(position)}, {self._word(value)} release")

    def atomic_add(self, words: MemRef, position: Position, value: Numeric) -> None:
        self.emit.value(f"atomicrmw add ptr {words.pointer(position)}, {self._word(value)} acq_rel")

    def atomic_maximum(self, words: MemRef, position: Position, value: Numeric) -> None:
        """The words count as unsigned."""
        self.emit.value(f"atomicrmw umax ptr {words.pointer(position)}, {self._word(value)} acq_rel")

    def atomic_replace(self, words: MemRef, position: Position, old: Numeric, new: Numeric) -> Value:
        """Store `new` only if the word holds `old`, and say whether it did."""
        operands = f"ptr {words.pointer(position)}, {self._word(old)}, {self._word(new)}"
        outcome = self.emit.value(f"cmpxchg {operands} acq_rel acquire")
        return Value(self, self.emit.value(f"extractvalue {{i64, i1}} {outcome}, 1"), bool)

    def _word(self, value: Numeric) -> str:
        return self.unify(self.constant(0, I64), value)[1].typed


def module_text(kernel: Any, name: str, target: Target) -> str:
    """`kernel` is a `KernelSpec`, or any function of a builder."""
    kernel(k := Builder(target))
    k.finish()
    return k.emit.module(name)
