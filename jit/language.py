"""The kernel language: a kernel is a Python function that is given a `Builder` and `MemRef`s, and emits code.

Shapes are Python integers. `with` emits a loop or a branch, and a plain `for` unrolls.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from flatlite.jit.memref import BYTE, Addressing, Index, Lanes, MemRef, Position
from flatlite.jit.targets import Target
from flatlite.jit.values import I64, Numeric, Value, llvm_type
from flatlite.schema.model import Shape

POINTER = ir.PointerType()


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

    def __init__(self, module: ir.Module, name: str, target: Target) -> None:
        function = ir.Function(module, ir.FunctionType(llvm_type(I64), [POINTER]), name)
        function.attributes.add("nounwind")
        super().__init__(ir.IRBuilder(function.append_basic_block()), target)
        self.arguments = MemRef(self, function.args[0], I64, (0,), (1,))
        self._variables: list[Local] = []

    def variable(self, value: Value) -> Local:
        self._variables.append(variable := Local(value))
        return variable

    @contextmanager
    def scope(self) -> Iterator[None]:
        """The variables made inside are forgotten at the end, so later loops do not carry them."""
        count, known = len(self._variables), dict(self._known)
        yield
        del self._variables[count:]
        self._known = known

    def _merge(self, variables: Sequence[Local], earlier: Sequence[Value], source: ir.Block) -> list[ir.PhiInstr]:
        """Open the current block with a choice for each variable, which is `earlier` when coming from `source`."""
        choices = [self.emit.phi(value.code.type) for value in earlier]
        for variable, value, choice in zip(variables, earlier, choices, strict=True):
            choice.add_incoming(value.code, source)
            variable.value = value.like(choice)
        return choices

    @contextmanager
    def repeat(self) -> Iterator[Local]:
        """Run the block, and again for as long as it leaves the variable that it is given true."""
        emit, variables = self.emit, list(self._variables)
        before, body = emit.block, emit.append_basic_block()
        emit.branch(body)
        emit.position_at_end(body)
        choices = self._merge(variables, [variable.value for variable in variables], before)
        with self.scope():
            yield (again := self.variable(self.constant(1, bool)))
        for variable, choice in zip(variables, choices, strict=True):
            choice.add_incoming(variable.value.code, emit.block)
        emit.cbranch(again.value.code, body, after := emit.append_basic_block())
        emit.position_at_end(after)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        emit, variables = self.emit, list(self._variables)
        before, earlier = emit.block, [variable.value for variable in variables]
        emit.cbranch(condition.code, body := emit.append_basic_block(), after := emit.append_basic_block())
        emit.position_at_end(body)
        with self.scope():
            yield
        changed = [(v, old, v.value) for v, old in zip(variables, earlier, strict=True) if v.value is not old]
        last = emit.block
        emit.branch(after)
        emit.position_at_end(after)
        choices = self._merge([v for v, _, _ in changed], [old for _, old, _ in changed], before)
        for choice, (_, _, new) in zip(choices, changed, strict=True):
            choice.add_incoming(new.code, last)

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

    def grid(self, shape: Shape) -> Iterator[tuple[Index, ...]]:
        """Nested loops, as `for position in k.grid(shape)`."""
        if not shape:
            yield ()
            return
        with self.loop(shape[0]) as first:
            for rest in self.grid(shape[1:]):
                yield first, *rest

    def tiles(self, extent: int, size: int) -> Iterator[tuple[Index, int]]:
        """Cover `extent` with (start, count): the `for` body is emitted as a loop of whole tiles, then for the rest."""
        whole, rest = divmod(extent, size)
        if whole:
            with self.loop(whole) as tile:
                yield tile * size, size
        if rest:
            with self.scope():
                yield Index.of(whole * size), rest

    def span(self, start: Position, count: int) -> Lanes:
        """`count` positions from `start`, in as few whole vectors as hold them."""
        return Lanes(Index.of(start), count, -(-count // self.target.lanes) * self.target.lanes)

    def lanes(self, extent: int | Value, width: int | None = None) -> Iterator[Lanes]:
        """Cover `extent` with vectors, as `for columns in k.lanes(n)`; the last may be shorter or partly filled."""
        width = width or self.target.lanes
        if isinstance(extent, int):
            for start, count in self.tiles(extent, width):
                yield self.span(start, count)
            return
        whole, _ = self.divmod(extent, width)
        with self.loop(whole) as tile:
            yield self.span(tile * width, width)
        with self.loop(whole * width, extent) as position:
            yield self.span(position, 1)

    def divmod(self, position: Position, divisor: int) -> tuple[Index, Index]:
        """Quotient and remainder of a position that is not negative."""
        index = Index.of(position)
        if all(factor % divisor == 0 for _, factor in index.terms.values()):
            terms = {code: (value, factor // divisor) for code, (value, factor) in index.terms.items()}
            quotient = Index(terms, index.constant // divisor)
        else:
            number = self.number(index)
            quotient = Index.of(number.like(self.emit.udiv(number.code, self.constant(divisor, I64).code)))
        return quotient, index - quotient * divisor

    def pointer(self, address: Value) -> ir.Value:
        return self.emit.inttoptr(address.code, POINTER)

    def array(self, base: ir.Value, dtype: Any, shape: Any = (0,), strides: Any = (1,), offset: int = 0) -> MemRef:
        return MemRef(self, base, dtype, shape, strides, offset)

    def stack_array(self, shape: tuple[int, int], dtype: Any) -> MemRef:
        start = ir.IRBuilder(self.emit.function.entry_basic_block)
        start.position_at_start(start.block)
        slot = start.alloca(llvm_type(BYTE), shape[0] * shape[1] * dtype.itemsize)
        slot.type, slot.align = POINTER, self.target.vector_bytes
        self.emit.position_at_end(self.emit.block)
        return MemRef(self, slot, dtype, shape, (shape[1], 1))

    def words(self, address: Value) -> MemRef:
        """The 64-bit integers from `address` on."""
        return self.array(self.pointer(address), I64)

    def finish(self, status: Numeric = 0) -> None:
        """Leave the function."""
        self.emit.ret(self._word(status))
        self.emit.position_at_end(self.emit.append_basic_block())

    def require(self, condition: Value, culprit: Value | None = None) -> None:
        """Stop the run with an error unless `condition` holds; `culprit` is a number to report."""
        with self.when(~condition):
            self.arguments[0] = 0 if culprit is None else culprit.astype(I64)
            self.finish(1)

    def call_at(self, function: Value, arguments: MemRef) -> Value:
        """Call another kernel by its address."""
        callee = self.emit.inttoptr(function.code, self.emit.function.type)
        return Value(self, self.emit.call(callee, [arguments.pointer()]), I64)

    def atomic_load(self, words: MemRef, position: Position) -> Value:
        return Value(self, self.emit.load_atomic(words.pointer(position), "acquire", 8, typ=llvm_type(I64)), I64)

    def atomic_store(self, words: MemRef, position: Position, value: Numeric) -> None:
        self.emit.atomic_rmw("xchg", words.pointer(position), self._word(value), "release")

    def atomic_add(self, words: MemRef, position: Position, value: Numeric) -> None:
        self.emit.atomic_rmw("add", words.pointer(position), self._word(value), "acq_rel")

    def atomic_replace(self, words: MemRef, position: Position, old: Numeric, new: Numeric) -> Value:
        """Store `new` only if the word holds `old`, and say whether it did."""
        outcome = self.emit.cmpxchg(words.pointer(position), self._word(old), self._word(new), "acq_rel", "acquire")
        return Value(self, self.emit.extract_value(outcome, 1), bool)

    def _word(self, value: Numeric) -> ir.Value:
        return self.unify(self.constant(0, I64), value)[1].code
