"""The wrapper around every kernel, which unpacks the 64-bit words of a call into arrays."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from flatlite.jit.kernel_spec import KernelSpec

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import Size

# Positions among a call's words.
_REPEATS = 1
_FIRST_ADDRESS = 2


class RuntimeSize(NamedTuple):
    """A placeholder for a size that each call passes. `number` is its position among the call's sizes."""

    number: int

    def __repr__(self) -> str:
        return f"${self.number}"


class ArrayLayout(NamedTuple):
    """An array as a kernel sees it: its place relative to one of the call's addresses, its type and its axes."""

    address: int  # which of the call's addresses it lies behind
    offset: int | RuntimeSize  # in bytes
    dtype: str
    shape: tuple[int | RuntimeSize, ...]
    strides: tuple[int | RuntimeSize, ...]  # in elements

    def __repr__(self) -> str:
        return repr(tuple(self))  # short, as it is part of the kernel's name


def over_arrays(
    k: Builder, *, kernel: KernelSpec, layouts: tuple[ArrayLayout, ...], outer: int, float_mode: int
) -> None:
    """Call `kernel` on the arrays that `layouts` describe, once for each position of their first `outer` axes.

    All of that is repeated a number of times that is chosen at run time, so a new batch or row tile needs no new code.
    The call's words are:

        0          where a kernel that fails leaves its culprit
        1          the number of repeats
        2, 3, ...  pairs: an address, and the bytes by which it moves after each repeat
        the rest   the run-time sizes
    """
    address_count = 1 + max(layout.address for layout in layouts)
    first_size = _FIRST_ADDRESS + 2 * address_count

    @cache  # so that each run-time size is loaded once
    def size(given: int | RuntimeSize) -> Size:
        return k.arguments[first_size + given.number] if isinstance(given, RuntimeSize) else given

    forms = []
    for layout in layouts:
        shape = tuple(map(size, layout.shape))
        strides = tuple(map(size, layout.strides))
        forms.append((layout.dtype, shape, strides, size(layout.offset)))

    address_words = range(_FIRST_ADDRESS, first_size, 2)
    with k.scope(), k.float_mode(float_mode):
        addresses = [k.variable(k.arguments[word]) for word in address_words]
        with k.loop(k.arguments[_REPEATS]):
            bases = [k.pointer(address.value) for address in addresses]
            arrays = [k.array(bases[layout.address], *form) for layout, form in zip(layouts, forms, strict=True)]
            for position in k.grid(arrays[0].shape[:outer]):
                kernel(k, *(array.at(*position) for array in arrays))
            for address, word in zip(addresses, address_words, strict=True):
                address.value += k.arguments[word + 1]
