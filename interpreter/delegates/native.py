"""The native compiler behind the delegate contract.

A warm start needs only this module, the runner and the weight store, so the compiler itself is imported on first use.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from flatlite.base.arrays import Array
from flatlite.compiler.runner import Image, Runner
from flatlite.compiler.weights import TableRef, WeightRef, WeightStore
from flatlite.interpreter.delegates.contract import Delegate, Executable, Runnable
from flatlite.interpreter.delegates.step import Step
from flatlite.jit import is_usable
from flatlite.jit.library import compiler_version
from flatlite.jit.targets import Target
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node, Partition, Work
from flatlite.schema.source import ModelSource

if TYPE_CHECKING:
    from flatlite.compiler.pipeline import Compiler
    from flatlite.jit.threads import Pool


class NativeDelegate(Delegate):
    """Compiles partitions to SIMD code for one CPU target. It owns a model's packed weights and its thread pool."""

    name = "native"
    _takes_symbols = True
    _follows_numerics = True

    def __init__(self, target: Target, threads: int = 1, source: ModelSource | None = None) -> None:
        self.target = target
        self.threads = threads
        self._precision = target.precision
        self._source = source
        self._store = WeightStore(source)
        reads_tables_in_place = source is not None and source.is_readable_in_runs
        self.fingerprint = repr((compiler_version(), target, threads, reads_tables_in_place))

    def declines(self, node: Node) -> str | None:
        return self.compiler.declines(node)

    def compile(self, partition: Partition) -> Executable:
        image, time_steps, updates = self.compiler.compile(partition)
        return Executable(partial(self._bind, image, partition.check_time), time_steps, updates)

    def _bind(self, image: Image, check_time: Callable[[], None], planned: Mapping[Spec, Array]) -> Step:
        # An image from the disk cache brings weight blocks that the store has not seen, and later shapes can reuse.
        self._store.adopt({buffer.block for buffer in image.buffers if isinstance(buffer, WeightRef)})
        pool = self._pool if image.forks else None
        source = self._source
        tables = [buffer for buffer in image.buffers if isinstance(buffer, TableRef)]
        if source is None or not tables:
            return NativeStep(Runner(image, planned, self.target, pool, check_time))
        memory: dict[object, Array] = dict(planned.items())
        memory.update({table: source.bytes_for_runs(table.offset) for table in tables})
        runner = Runner(image, memory, self.target, pool, check_time)
        return FileReadingStep(runner, source) if source.can_change else NativeStep(runner)

    def _can_compile_now(self) -> bool:
        return is_usable()

    def _save_to_cache(self) -> None:
        self._store.save()

    def _peak_rate(self, is_integer: bool) -> float:
        from flatlite.jit.peak import peak_rate

        return peak_rate(self.target, is_integer)

    @cached_property
    def compiler(self) -> "Compiler":
        from flatlite.compiler.pipeline import Compiler

        return Compiler(self.target, self.threads, self._store)

    @cached_property
    def _pool(self) -> "Pool":
        from flatlite.jit.threads import Pool

        return Pool(self.threads, self.target)


class NativeStep(Step):
    """A partition of generated code, which runs in one foreign call."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._run = runner.runnable()

    def __call__(self) -> None:
        self._run()

    def runnable(self) -> Runnable:
        return self._run

    def held_memory(self) -> Sequence[Array]:
        return self._runner.held_memory()

    def timed(self, ops: Sequence[tuple[int, str]]) -> Iterator[tuple[Work, float]]:
        return self._runner.timed()


class FileReadingStep(NativeStep):
    """A partition that reads tables in the model's mapped file. It gives no results once that file has changed."""

    def __init__(self, runner: Runner, source: ModelSource) -> None:
        super().__init__(runner)
        self._source = source

    def __call__(self) -> None:
        self._source.check()
        try:
            self._run()
        finally:  # a change during the run would also explain any error of its own
            self._source.check()

    def runnable(self) -> Runnable:
        return self.__call__

    def timed(self, ops: Sequence[tuple[int, str]]) -> Iterator[tuple[Work, float]]:
        self._source.check()
        yield from super().timed(ops)
        self._source.check()
