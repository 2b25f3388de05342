"""A user's parallel loop: one thread's share of its turns, and the proof that no turn meets another."""

from collections.abc import Iterator, Sequence
from math import prod

from flatlite.base.arrays import Shape
from flatlite.compiler.user.values import KernelIndex, KernelNumber
from flatlite.jit.language import Builder
from flatlite.jit.memref import Index, MemRef
from flatlite.jit.values import I64, Value

OUTSIDE = "every thread runs the code around a parallel loop, so {}"


class ParallelLoop:
    """`shares` lists those of the `total` that are this thread's. It is told of all that the kernel does."""

    def __init__(self, k: Builder, shares: MemRef, total: int) -> None:
        self._k, self._shares, self._total = k, shares, total
        self.count: int | None = None  # of all threads' turns, once the loop has begun
        self.own: Sequence[KernelIndex] | None = None  # inside the loop, the indices that tell its turns apart
        self._places: dict[str, set[object]] = {}  # for each tensor, how those indices address it
        self._written: set[str] = set()
        self._failure: tuple[MemRef, str] | None = None  # whether a turn has failed, and the block that ends this one

    def grid(self, shape: Shape) -> Iterator[tuple[KernelIndex, ...]]:
        k = self._k
        for turn in self._loop(prod(shape), [prod(shape)]):
            position: list[KernelIndex] = []
            for extent in shape[::-1]:
                turn, rest = k.divmod(turn, extent) if len(position) + 1 < len(shape) else (turn, turn)
                position.insert(0, KernelIndex(k, Index.of(k.number(rest))))
            self.own = [index for index, extent in zip(position, shape, strict=True) if extent > 1]
            yield tuple(position)

    def lanes(self, extent: int) -> Iterator[KernelIndex]:
        lanes = self._k.target.lanes
        whole, rest = divmod(extent, lanes)
        counts = [lanes] * bool(whole) + [rest] * bool(rest)
        for turn in self._loop(whole + bool(rest), [whole, bool(rest)]):
            self.own = [KernelIndex(self._k, turn * lanes, counts.pop(0))]
            yield self.own[0]

    def _loop(self, count: int, runs: Sequence[int]) -> Iterator[Index]:
        """The body is written once for each run of turns. All turns run even if one fails, as on many threads."""
        k, shares = self._k, self._shares
        if self.count is not None:
            raise TypeError("a kernel can have only one parallel loop")
        if self._written:
            raise TypeError(OUTSIDE.format(f"store to {min(self._written)} inside the loop"))
        self.count, start = count, 0
        first = (shares[0].astype(I64) * count).quotient(self._total)
        stop = ((shares[0].astype(I64) + shares.shape[0]) * count).quotient(self._total)
        failed = k.stack_array((1, 1), I64).at(0)
        failed[0] = 0
        for run in filter(None, runs):
            with k.loop(k.maximum(first, start), k.minimum(stop, start + run)) as turn, k.skippable() as end:
                self._failure = failed, end
                yield turn
            start += run
        self.own = self._failure = None
        with k.when(failed[0] != 0):
            k.finish(1)

    def require(self, condition: Value, culprit: Value | None) -> None:
        k = self._k
        if self.count is None:
            return k.require(condition, culprit)
        if not self._failure:
            raise TypeError(OUTSIDE.format("put k.require before the loop or inside it"))
        failed, end = self._failure
        with k.when(~condition):
            with k.when(failed[0] == 0):
                failed[0], k.arguments[0] = 1, 0 if culprit is None else culprit.astype(I64)
            k.skip_to(end)

    def touch(self, tensor: str, shape: Shape, subscripts: Sequence[KernelNumber], *, writes: bool) -> None:
        """Each turn has its own part of a tensor that is written, if the loop's indices always address it alike."""
        if writes and self.count is not None and self.own is None:
            raise TypeError(OUTSIDE.format(f"store to {tensor} inside the loop"))
        places = self._places.setdefault(tensor, set())
        places.add(self._place(shape, subscripts))
        self._written.update([tensor] * writes)
        if self.count is not None and tensor in self._written and (None in places or len(places) > 1):
            raise TypeError(
                f"the parallel loop writes {tensor}, and its turns could meet there: in every load and store of it, "
                "give each of the loop's indices an axis of its own, and always the same one"
            )

    def _place(self, shape: Shape, subscripts: Sequence[KernelNumber]) -> object:
        if self.own is None:
            return None
        places = []
        for own in self.own:
            gaps = {
                axis: x.index - own.index
                for axis, x in enumerate(subscripts)
                if isinstance(x, KernelIndex) and x.count == own.count
            }
            places.append(next(((shape, axis, gap.constant) for axis, gap in gaps.items() if not gap.terms), None))
        return None if None in places else tuple(places)
