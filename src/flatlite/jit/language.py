"""The kernel language: a kernel is a Python function that is given a `Builder` and `MemRef`s, and emits code.

    def double(k, x, out):
        for columns in k.lanes(x.shape[0]):
            out[columns] = x[columns] * 2

A size is a Python integer, or a value if it is known only at run time. `with` emits a loop or a branch, and a plain
`for` unrolls. A `for` over `k.grid`, `k.tiles` or `k.lanes` emits loops.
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
    """A mutable variable of a kernel, which loops and branches may change. `Builder.variable` makes one.

    Assigning to `value` emits no store. The variable only remembers its latest SSA value, and the builder adds phi
    nodes where paths meet.
    """

    __slots__ = ("_value",)

    def __init__(self, value: Value) -> None:
        self._value = value

    @property
    def value(self) -> Value:
        return self._value

    @value.setter
    def value(self, new: Numeric) -> None:
        _, new = self._value.k.unify(self._value, new)
        if new.lanes != self._value.lanes:
            raise TypeError(f"a variable of {self._value.lanes} lanes cannot hold {new.lanes}")
        self._value = new


class Builder(Addressing):
    """The kernel builder, `k`, which emits one function.

    The function takes the address of its 64-bit `arguments`, and returns 0 unless it fails. This class adds variables,
    control flow, arrays and atomics to the arithmetic of its bases. It writes SSA form directly, since LLVM's optimiser
    is not run and so would not move variables from the stack into registers.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(FunctionText(), target)
        self.arguments = MemRef(self, "%arguments", I64, (0,), (1,))
        self._variables: list[Local] = []

    def variable(self, value: Value) -> Local:
        """A new variable that starts as `value`. Loops and branches carry its changes until its scope ends."""
        variable = Local(value)
        self._variables.append(variable)
        return variable

    def is_in_scope(self, variable: Local) -> bool:
        """Whether loops and branches still carry its changes."""
        return variable in self._variables

    @contextmanager
    def scope(self) -> Iterator[None]:
        """A block whose variables and remembered addresses are forgotten at its end."""
        outer_count = len(self._variables)
        outer_known = dict(self._known)
        yield
        del self._variables[outer_count:]
        self._known = outer_known

    def _add_phis(self, variables: Sequence[Local], earlier: Sequence[Value], source: str) -> list[str]:
        """Start the current block with a phi node for each variable, as its new value, and return their names.

        Each takes its `earlier` value when control comes from the block `source`. The caller adds the other path.
        """
        phis = [self.emit.value(f"phi {value.type} [{value.code}, %{source}]") for value in earlier]
        for variable, value, phi in zip(variables, earlier, phis, strict=True):
            variable.value = value.like(phi)
        return phis

    @contextmanager
    def repeat(self) -> Iterator[Local]:
        """A do-while loop. The block is given a variable, and runs again for as long as it leaves that true."""
        emit = self.emit
        variables = list(self._variables)
        before = emit.block
        body = emit.new_block()
        emit.do(f"br label %{body}")
        emit.open(body)
        # Which variables the body changes is not known yet, so every one gets a phi node.
        phis = self._add_phis(variables, [variable.value for variable in variables], before)
        with self.scope():
            again = self.variable(self.constant(1, bool))
            yield again
        for variable, phi in zip(variables, phis, strict=True):
            emit.add_source(phi, variable.value.code, emit.block)
        after = emit.new_block()
        emit.do(f"br {again.value.typed}, label %{body}, label %{after}")
        emit.open(after)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """An `if`: the block runs only where the scalar `condition` is true."""
        emit = self.emit
        on_entry = [(variable, variable.value) for variable in self._variables]
        before = emit.block
        body = emit.new_block()
        after = emit.new_block()
        emit.do(f"br {condition.typed}, label %{body}, label %{after}")
        emit.open(body)
        first_line = emit.line
        with self.scope():
            yield
        emit.close_branch(first_line)
        end_of_body = emit.block
        emit.do(f"br label %{after}")
        emit.open(after)

        changed = []
        old_values = []
        for variable, old in on_entry:
            if variable.value is not old:
                changed.append(variable)
                old_values.append(old)
        new_values = [variable.value for variable in changed]
        phis = self._add_phis(changed, old_values, before)
        for phi, new in zip(phis, new_values, strict=True):
            emit.add_source(phi, new.code, end_of_body)

    @contextmanager
    def skippable(self) -> Iterator[str]:
        """A block that can be left early. It is given the label of its end, for `skip_to`.

        Variables that were made before it leave it as they entered.
        """
        earlier = [(variable, variable.value) for variable in self._variables]
        first_line = self.emit.line
        end = self.emit.new_block()
        with self.scope():
            yield end
        self.emit.close_branch(first_line)
        # An inner loop gives every variable a new name, which does not exist on a path that skips that loop.
        for variable, value in earlier:
            variable.value = value
        self.emit.do(f"br label %{end}")
        self.emit.open(end)

    def skip_to(self, end: str) -> None:
        """Jump to the end of a `skippable` block."""
        self.emit.do(f"br label %{end}")
        self.emit.open(self.emit.new_block())

    @contextmanager
    def loop(self, start: Position, stop: Position | None = None) -> Iterator[Index]:
        """A loop over `range(start, stop)`, or over `range(start)`.

        Where the number of iterations is known, one needs no loop, and more need no test before the first.
        """
        if stop is None:
            stop = start
            start = 0
        iterations = Index.of(stop) - start
        is_known = not iterations.terms
        if is_known and iterations.constant == 1:
            with self.scope():
                yield Index.of(start)
        elif is_known and iterations.constant > 1:
            yield from self._counted_loop(start, stop)
        else:
            with self.when(self.number(start) < self.number(stop)):
                yield from self._counted_loop(start, stop)

    def _counted_loop(self, start: Position, stop: Position) -> Iterator[Index]:
        """Emit a loop of at least one iteration, and yield its counter once, where the body belongs."""
        with self.scope():
            end = self.number(stop)
            counter = self.variable(self.number(start))
            with self.repeat() as again:
                yield Index.of(counter.value)
                counter.value += 1
                again.value = counter.value != end

    def grid(self, shape: Sequence[Size]) -> Iterator[tuple[Index, ...]]:
        """A loop nest over every position in `shape`, as in `for position in k.grid(shape)`."""
        if not shape:
            yield ()
            return
        with self.loop(shape[0]) as first:
            for rest in self.grid(shape[1:]):
                yield first, *rest

    def tiles(self, extent: Size, size: int) -> Iterator[tuple[Index, int]]:
        """Cover `extent` with tiles, as in `for start, count in k.tiles(n, 4)`.

        The `for` body is emitted as a loop of whole tiles, and then again for the remainder.
        """
        if not isinstance(extent, int):
            yield from self._run_time_tiles(extent, size)
            return
        whole, rest = divmod(extent, size)
        if whole:
            with self.loop(whole) as tile:
                yield tile * size, size
        if rest:
            with self.scope():
                yield Index.of(whole * size), rest

    def _run_time_tiles(self, extent: Value, size: int) -> Iterator[tuple[Index, int]]:
        """`tiles` for a run-time extent. A tile's size is a constant, so the remainder goes in halves, then singly."""
        counts = {size, 1}
        if size > 3:
            counts.add(size // 2)
        done = Index.of(0)
        for count in sorted(counts, reverse=True):
            iterations, _ = self.divmod(Index.of(extent) - done, count)
            with self.loop(iterations) as tile:
                yield done + tile * count, count
            done += iterations * count

    def span(self, start: Position, count: int) -> Lanes:
        """The subscript for `count` positions from `start`, in as few whole vectors as hold them."""
        return Lanes(Index.of(start), count, round_up(count, self.target.lanes))

    def lanes(self, extent: Size, width: int | None = None) -> Iterator[Lanes]:
        """Cover `extent` with vectors, as `for columns in k.lanes(n)`; the last may be shorter or partly filled.

        The rest of a run-time extent goes one vector at a time.
        """
        lanes = self.target.lanes
        width = width or lanes
        if isinstance(extent, int):
            for start, count in self.tiles(extent, width):
                yield self.span(start, count)
            return
        whole, rest = self.divmod(extent, width)
        with self.loop(whole) as tile:
            yield self.span(tile * width, width)
        vectors_left, _ = self.divmod(rest + (lanes - 1), lanes)
        with self.loop(vectors_left) as vector:
            filled = self.minimum(self.number(rest - vector * lanes), lanes)
            yield Lanes(whole * width + vector * lanes, filled, lanes)

    def divmod(self, position: Position, divisor: Size) -> tuple[Index, Index]:
        """Quotient and remainder of a position that is not negative.

        No division is emitted if a constant divisor divides the factor of every term.
        """
        index = Index.of(position)
        if isinstance(divisor, int) and all(factor % divisor == 0 for _, factor in index.terms.values()):
            terms = {code: (value, factor // divisor) for code, (value, factor) in index.terms.items()}
            quotient = Index(terms, index.constant // divisor)
        else:
            number = self.number(index)
            quotient = Index.of(number.like(self.emit.value(f"udiv {number.typed}, {self.number(divisor).code}")))
        return quotient, index - self.times(quotient, divisor)

    def pointer(self, address: Value) -> str:
        """The code of a pointer to an address that is held as an integer."""
        return self.emit.value(f"inttoptr {address.typed} to ptr")

    def array(self, base: str, dtype: Any, shape: Any = (0,), strides: Any = (1,), offset: Position = 0) -> MemRef:
        """The array at the pointer `base`: by default a dense one, with one axis. `offset` is in bytes."""
        return MemRef(self, base, dtype, shape, strides, offset)

    def is_same_place(self, a: MemRef, b: MemRef) -> Value:
        """Whether two arrays start at the same address, at run time."""
        return Value(self, self.emit.value(f"icmp eq ptr {a.pointer()}, {b.pointer()}"), bool)

    def stack_array(self, shape: tuple[int, int], dtype: Any) -> MemRef:
        """A row-major matrix on the stack, aligned for vectors and not initialised."""
        rows, columns = shape
        slot = self.emit.stack_slot(rows * columns * dtype.itemsize, self.target.vector_bytes)
        return MemRef(self, slot, dtype, shape, (columns, 1))

    def words(self, address: Value) -> MemRef:
        """The 64-bit integers from `address` on."""
        return self.array(self.pointer(address), I64)

    def finish(self, status: Numeric = 0) -> None:
        """Return `status` from the function."""
        self.emit.do(f"ret {self._word(status)}")
        self.emit.open(self.emit.new_block())

    def require(self, condition: Value, culprit: Value | None = None) -> None:
        """Stop the run with an error unless `condition` holds.

        `culprit` is a number for the error's message. It is left in the first argument, and the kernel returns 1.
        """
        with self.when(~condition):
            self.arguments[0] = 0 if culprit is None else culprit.astype(I64)
            self.finish(1)

    def call_at(self, function: Value, arguments: MemRef) -> Value:
        """Call another kernel by its address, and give the status that it returns."""
        return Value(self, self.emit.value(f"call i64 {self.pointer(function)}(ptr {arguments.pointer()})"), I64)

    def atomic_load(self, words: MemRef, position: Position) -> Value:
        """Read a word that other threads write, with acquire ordering."""
        return Value(self, self.emit.value(f"load atomic i64, ptr {words.pointer(position)} acquire, align 8"), I64)

    def atomic_store(self, words: MemRef, position: Position, value: Numeric) -> None:
        """Write a word that other threads read, with release ordering."""
        self.emit.value(f"atomicrmw xchg ptr {words.pointer(position)}, {self._word(value)} release")

    def atomic_add(self, words: MemRef, position: Position, value: Numeric) -> None:
        self.emit.value(f"atomicrmw add ptr {words.pointer(position)}, {self._word(value)} acq_rel")

    def atomic_maximum(self, words: MemRef, position: Position, value: Numeric) -> None:
        """Raise a word to `value` if it is less. Both count as unsigned."""
        self.emit.value(f"atomicrmw umax ptr {words.pointer(position)}, {self._word(value)} acq_rel")

    def atomic_replace(self, words: MemRef, position: Position, old: Numeric, new: Numeric) -> Value:
        """Compare-and-swap: store `new` only if the word holds `old`, and say whether it did."""
        operands = f"ptr {words.pointer(position)}, {self._word(old)}, {self._word(new)}"
        outcome = self.emit.value(f"cmpxchg {operands} acq_rel acquire")
        return Value(self, self.emit.value(f"extractvalue {{i64, i1}} {outcome}, 1"), bool)

    def _word(self, value: Numeric) -> str:
        """An int64 value or a Python integer, as an instruction's operand."""
        _, word = self.unify(self.constant(0, I64), value)
        return word.typed


def module_text(kernel: Any, name: str, target: Target, *, is_hidden: bool = False) -> str:
    """The LLVM IR of a module that defines `kernel` as `name`. It is a `KernelSpec`, or any function of a builder."""
    k = Builder(target)
    kernel(k)
    k.finish()
    return k.emit.module(name, is_hidden=is_hidden)
