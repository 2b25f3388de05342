"""What surrounds every kernel: from the words of its call to its arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from flatlite.jit.kernel_spec import KernelSpec
from flatlite.schema.model import Shape

if TYPE_CHECKING:
    from flatlite.jit.language import Builder


class ArrayLayout(NamedTuple):
    """An array as a kernel sees it."""

    address: int  # which of the call's addresses it lies behind
    offset: int  # in bytes
    dtype: str
    shape: Shape
    strides: Shape

    def __repr__(self) -> str:
        return repr(tuple(self))  # short, as it is part of the kernel's name


def over_arrays(k: Builder, *, kernel: KernelSpec, layouts: tuple[ArrayLayout, ...], outer: Shape) -> None:
    """Call `kernel` on arrays, once for each position of their first axes, whose extents are `outer`.

    All of that is repeated a number of times that is chosen at run time, so a new batch or row tile needs no new code.
    The arguments are: a slot for a fault's culprit; that number; then each address, and its step in bytes.
    """
    with k.scope():
        count = 1 + max(layout.address for layout in layouts)
        addresses = [k.variable(k.arguments[2 + 2 * number]) for number in range(count)]
        with k.loop(k.arguments[1]):
            bases = [k.pointer(address.value) for address in addresses]
            arrays = [k.array(bases[n], dtype, shape, strides, offset) for n, offset, dtype, shape, strides in layouts]
            for position in k.grid(outer):
                kernel(k, *(array.at(*position) for array in arrays))
            for number, address in enumerate(addresses):
                address.value += k.arguments[3 + 2 * number]
