"""Naming a piece of generated code by plain data, so that it can be found in the cache without building it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from flatlite.schema.model import Shape

if TYPE_CHECKING:
    from flatlite.jit.language import Builder


class Bound(NamedTuple):
    """A function of the kernel language with its constant parameters, which must be plain data with a full repr."""

    function: Callable[..., Any]
    parameters: dict[str, Any]

    def __call__(self, k: "Builder", *operands: Any) -> Any:
        return self.function(k, *operands, **self.parameters)

    def __repr__(self) -> str:
        return f"{self.function.__module__}.{self.function.__qualname__}{self.parameters}"


def bind(function: Callable[..., Any], **parameters: Any) -> Bound:
    return Bound(function, parameters)


# An array as a kernel sees it: the number of its address, a byte offset from that, and its dtype, shape and strides.
Layout = tuple[int, int, str, Shape, Shape]


def over_arrays(k: "Builder", *, kernel: Bound, layouts: tuple[Layout, ...], outer: Shape) -> None:
    """Call `kernel` on arrays, once for each position of their first axes, whose extents are `outer`.

    All of that is repeated a number of times that is chosen at run time, so a new batch or band needs no new code.
    The arguments are: a slot for a fault's culprit; that number; then each address, and its step in bytes.
    """
    with k.scope():
        count = 1 + max(layout[0] for layout in layouts)
        addresses = [k.variable(k.arguments[2 + 2 * number]) for number in range(count)]
        with k.loop(k.arguments[1]):
            bases = [k.pointer(address.value) for address in addresses]
            arrays = [k.array(bases[n], dtype, shape, strides, offset) for n, offset, dtype, shape, strides in layouts]
            for position in k.grid(outer):
                kernel(k, *(array.at(*position) for array in arrays))
            for number, address in enumerate(addresses):
                address.value += k.arguments[3 + 2 * number]
