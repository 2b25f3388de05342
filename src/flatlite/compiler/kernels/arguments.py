"""What surrounds every kernel: from the words of its call to its arrays."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from flatlite.jit.kernel_spec import KernelSpec

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Size


class RuntimeSize(NamedTuple):
    """A size that each call gives."""

    number: int

    def __repr__(self) -> str:
        return f"${self.number}"


class ArrayLayout(NamedTuple):
    """An array as a kernel sees it."""

    address: int  # which of the call's addresses it lies behind
    offset: int | RuntimeSize  # in bytes
    dtype: str
    shape: tuple[int | RuntimeSize, ...]
    strides: tuple[int | RuntimeSize, ...]

    def __repr__(self) -> str:
        return repr(tuple(self))  # short, as it is part of the kernel's name


def over_arrays(
    k: Builder, *, kernel: KernelSpec, layouts: tuple[ArrayLayout, ...], outer: int, float_mode: int
) -> None:
    """Call `kernel` on arrays, once for each position of their first `outer` axes.

    All of that is repeated a number of times that is chosen at run time, so a new batch or row tile needs no new code.
    The arguments are: a place for a fault's culprit; that number; each address and its step in bytes; then the blanks.
    """
    count = 1 + max(layout.address for layout in layouts)

    @cache
    def size(given: int | RuntimeSize) -> Size:
        return k.arguments[2 + 2 * count + given.number] if isinstance(given, RuntimeSize) else given

    forms = [(a.dtype, tuple(map(size, a.shape)), tuple(map(size, a.strides)), size(a.offset)) for a in layouts]
    with k.scope(), k.float_mode(float_mode):
        addresses = [k.variable(k.arguments[2 + 2 * number]) for number in range(count)]
        with k.loop(k.arguments[1]):
            bases = [k.pointer(address.value) for address in addresses]
            arrays = [k.array(bases[layout.address], *form) for layout, form in zip(layouts, forms, strict=True)]
            for position in k.grid(arrays[0].shape[:outer]):
                kernel(k, *(array.at(*position) for array in arrays))
            for number, address in enumerate(addresses):
                address.value += k.arguments[3 + 2 * number]
