"""A user's parallel loop: the code for one thread's share of its iterations, and the proof that it has no data race.

Every thread runs the whole kernel, with its own range of the loop. So the code around the loop may not store, and no
iteration may touch what another writes. That is proved while the kernel is written, from the subscripts: in every
access to a tensor that is written, each of the loop's indices must be on the same axis, plus the same constant.
"""

from collections.abc import Iterator, Sequence
from math import prod

from flatlite.base.arrays import Shape
from flatlite.compiler.user.values import KernelIndex, KernelNumber
from flatlite.jit.language import Builder
from flatlite.jit.memref import Index, MemRef
from flatlite.jit.values import I64, Value

OUTSIDE_MESSAGE = "every thread runs the code around a parallel loop, so {}"


class ParallelLoop:
    """Emits a kernel's one parallel loop, if it has one, and checks all of the kernel's accesses against it.

    The iterations are split into `total` shares. `shares` holds the consecutive numbers of those that are this call's.
    """

    def __init__(self, k: Builder, shares: MemRef, total: int) -> None:
        self._k = k
        self._shares = shares
        self._total = total
        self.has_begun = False  # it stays true after the loop
        self.indices: Sequence[KernelIndex] | None = None  # inside the loop, those that tell its iterations apart
        self._patterns: dict[str, set[object]] = {}  # for each tensor, the ways in which those indices address it
        self._written: set[str] = set()
        # Inside the loop: a flag that says whether an iteration has failed, and the block that ends this iteration.
        self._failure: tuple[MemRef, str] | None = None

    def grid(self, shape: Shape) -> Iterator[tuple[KernelIndex, ...]]:
        """The loop over all positions of `shape`. It is one flat loop, whose counter is split into the indices."""
        k = self._k
        for iteration in self._loop([prod(shape)]):
            position: list[KernelIndex] = []
            rest = iteration
            for axis in reversed(range(len(shape))):
                if axis == 0:
                    index = rest
                else:
                    rest, index = k.divmod(rest, shape[axis])
                # As one value, the index is a single term that `_pattern` can recognise.
                position.insert(0, KernelIndex(k, Index.of(k.number(index))))
            self.indices = [index for index, extent in zip(position, shape, strict=True) if extent > 1]
            yield tuple(position)

    def lanes(self, extent: int) -> Iterator[KernelIndex]:
        """The loop over the vectors that cover `extent`. A last, partial vector has its own copy of the body."""
        lanes = self._k.target.lanes
        whole, rest = divmod(extent, lanes)
        runs = []
        lane_counts = []  # for each run
        if whole:
            runs.append(whole)
            lane_counts.append(lanes)
        if rest:
            runs.append(1)
            lane_counts.append(rest)
        for run, iteration in enumerate(self._loop(runs)):
            columns = KernelIndex(self._k, iteration * lanes, lane_counts[run])
            self.indices = [columns]
            yield columns

    def _loop(self, runs: Sequence[int]) -> Iterator[Index]:
        """Emit this call's part of a loop that is made of consecutive runs of so many iterations.

        It yields the counter once for each run that is not empty, so the body is written once for each. All iterations
        run even if one fails, as they would on many threads, and the kernel then fails after the loop.
        """
        k = self._k
        shares = self._shares
        if self.has_begun:
            raise TypeError("a kernel can have only one parallel loop")
        if self._written:
            raise TypeError(OUTSIDE_MESSAGE.format(f"store to {min(self._written)} inside the loop"))
        self.has_begun = True

        count = sum(runs)
        first = (shares[0].astype(I64) * count).quotient(self._total)
        stop = ((shares[0].astype(I64) + shares.shape[0]) * count).quotient(self._total)
        failed = k.stack_array((1, 1), I64).at(0)  # in memory, since a variable's change would not survive a skip
        failed[0] = 0
        start = 0
        for run in filter(None, runs):
            with k.loop(k.maximum(first, start), k.minimum(stop, start + run)) as iteration, k.skippable() as end:
                self._failure = failed, end
                yield iteration
            start += run
        self.indices = None
        self._failure = None
        with k.when(failed[0] != 0):
            k.finish(1)

    def require(self, condition: Value, culprit: Value | None) -> None:
        """Emit a `k.require`. Inside the loop, a failure ends only its iteration, and the first culprit is kept."""
        k = self._k
        if not self.has_begun:
            k.require(condition, culprit)
            return
        if not self._failure:
            raise TypeError(OUTSIDE_MESSAGE.format("put k.require before the loop or inside it"))
        failed, end = self._failure
        with k.when(~condition):
            with k.when(failed[0] == 0):
                reported = 0 if culprit is None else culprit.astype(I64)
                failed[0] = 1
                k.arguments[0] = reported
            k.skip_to(end)

    def touch(self, tensor: str, shape: Shape, subscripts: Sequence[KernelNumber], *, writes: bool) -> None:
        """Record a load or a store of the tensor of this name, and refuse it if it could be a data race."""
        is_after_loop = self.has_begun and self.indices is None
        if writes and is_after_loop:
            raise TypeError(OUTSIDE_MESSAGE.format(f"store to {tensor} inside the loop"))
        patterns = self._patterns.setdefault(tensor, set())
        patterns.add(self._pattern(shape, subscripts))
        if writes:
            self._written.add(tensor)
        could_meet = None in patterns or len(patterns) > 1
        if self.has_begun and tensor in self._written and could_meet:
            raise TypeError(
                f"the parallel loop writes {tensor}, and its iterations could meet there: in every load and store of "
                "it, give each of the loop's indices an axis of its own, and always the same one"
            )

    def _pattern(self, shape: Shape, subscripts: Sequence[KernelNumber]) -> object:
        """How an access depends on the loop: for each index, its axis and the constant that is added to it.

        The shape is part of it, since `x.flat` has other axes than `x`. It is None if the access is outside the loop,
        or if some index is on no axis.
        """
        if self.indices is None:
            return None
        pattern = []
        for index in self.indices:
            place = _axis_and_offset(index, subscripts)
            if place is None:
                return None
            pattern.append((shape, *place))
        return tuple(pattern)


def _axis_and_offset(index: KernelIndex, subscripts: Sequence[KernelNumber]) -> tuple[int, int] | None:
    """The first axis whose subscript is `index` plus a constant, and that constant. None if there is none."""
    for axis, subscript in enumerate(subscripts):
        if isinstance(subscript, KernelIndex) and subscript.count == index.count:
            difference = subscript.index - index.index
            if not difference.terms:
                return axis, difference.constant
    return None
