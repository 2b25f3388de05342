"""The native compiler behind the delegate contract. A warm start needs only this module, the runner and the weights."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING

from flatlite.base.arrays import Array
from flatlite.compiler.runner import Image, Runner
from flatlite.compiler.weights import WeightRef, WeightStore
from flatlite.interpreter.delegates.contract import Delegate, Executable, Runnable
from flatlite.jit import is_usable
from flatlite.jit.library import compiler_version
from flatlite.jit.targets import Target
from flatlite.jit.threads import Pool
from flatlite.ops.contract import Spec
from flatlite.ops.graph import Node, Partition

if TYPE_CHECKING:
    from flatlite.compiler.pipeline import Compiler


class NativeDelegate(Delegate):
    name = "native"
    _takes_symbols = True
    _follows_numerics = True

    def __init__(self, target: Target, threads: int = 1, *, caches_weights: bool = False) -> None:
        self.target, self.threads = target, threads
        self._store = WeightStore(uses_cache=caches_weights)
        self.fingerprint = repr((compiler_version(), target, threads))

    def _can_compile_now(self) -> bool:
        return is_usable()

    def _save_to_cache(self) -> None:
        self._store.save()

    def declines(self, node: Node) -> str | None:
        return self.compiler.declines(node)

    def compile(self, partition: Partition) -> Executable:
        image, moments, updates = self.compiler.compile(partition)
        return Executable(partial(self._bind, image, partition.check_time), moments, updates)

    def peak_rate(self, is_integer: bool) -> float:
        from flatlite.jit.peak import peak_rate

        return peak_rate(self.target, is_integer)

    def _bind(self, image: Image, check_time: Callable[[], None], planned: Mapping[Spec, Array]) -> Runnable:
        self._store.adopt({buffer.shelf for buffer in image.buffers if isinstance(buffer, WeightRef)})  # from the cache
        return Runner(image, planned, self.target, self._pool if image.forks else None, check_time).step()

    @cached_property
    def compiler(self) -> "Compiler":
        from flatlite.compiler.pipeline import Compiler

        return Compiler(self.target, self.threads, self._store)

    @cached_property
    def _pool(self) -> Pool:
        return Pool(self.threads, self.target)
