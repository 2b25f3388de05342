"""The templates that have been traced for one subgraph or dynamic partition."""

from collections import Counter
from collections.abc import Hashable
from typing import TYPE_CHECKING

from flatlite.base.lru_cache import ByteBudget, LruCache
from flatlite.interpreter.compilation.compiled_graph import CompiledGraph
from flatlite.interpreter.compilation.request import Request
from flatlite.shapes.sizes import varies

if TYPE_CHECKING:
    from flatlite.interpreter.compilation.templates import Template

MAX_TEMPLATES = 16  # for one pattern of shapes, since a new size tries them one after another
MAX_FAILURES = 3  # in a row, after which a graph is taken to be one that cannot be traced


class TemplateCache:
    """An LRU cache of templates, keyed by the sizes that do not vary. It also counts the traces that have failed."""

    def __init__(self, budget: ByteBudget) -> None:
        self._templates = LruCache[list["Template"]](budget)
        self._failures = Counter[Hashable]()

    def instantiate(self, request: Request, sizes: list[int]) -> CompiledGraph | None:
        """An instance of the oldest template whose guards hold, since that was tuned for the smallest sizes."""
        for template in self._templates.get(_pattern(request)) or ():
            if compiled := template.instantiate(sizes):
                return compiled
        return None

    def add(self, request: Request, template: "Template") -> None:
        key = _pattern(request)
        templates = [*(self._templates.get(key) or ()), template][-MAX_TEMPLATES:]
        self._templates.put(key, templates, sum(each.nbytes for each in templates))
        self._failures[request.variant] = 0

    def note_failure(self, request: Request) -> None:
        self._failures[request.variant] += 1

    def has_given_up(self, request: Request) -> bool:
        return self._failures[request.variant] >= MAX_FAILURES


def _pattern(request: Request) -> Hashable:
    """The request, with None in place of each size that varies."""
    shapes = request.shapes.items()
    return request.variant, *((index, *(None if varies(size) else size for size in shape)) for index, shape in shapes)
