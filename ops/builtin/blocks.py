"""Ops that move blocks of pixels to and from the channels or the batch.

Each is a reshape that splits some axes in two, a transpose, and a reshape that merges axes again.
"""

from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import NamedTuple, cast

from flatlite.base.arrays import Array, Shape
from flatlite.ops.builtin.padding import Pad, padded_shape
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.geometry.indexing import ALL_TYPES, PLAIN_TYPES, integers, margins, require_same_coding, zero_code
from flatlite.ops.geometry.rearrange import Rearrange, Walk, rearrange
from flatlite.ops.registry import built_in

# Swaps [batch, row, column, row in block, column in block, depth] and
# [batch, row, row in block, column, column in block, depth], in either direction.
SWAP_BLOCK_AXES = (0, 1, 3, 2, 4, 5)


@built_in("DEPTH_TO_SPACE", version=2, types=ALL_TYPES)
def depth_to_space(x: Spec, *, block_size: int) -> Prepared:
    """Spread each pixel's channels over a square block of pixels: a pixel shuffle."""
    batch, height, width, channels = _image_shape(x, block_size)
    depth, left_over = divmod(channels, block_size**2)
    require(not left_over, f"the channels of {x} do not make blocks of {block_size}×{block_size}")
    blocks = (batch, height, width, block_size, block_size, depth)
    shape = (batch, height * block_size, width * block_size, depth)
    return rearrange(x, Walk.dense(blocks).transpose(SWAP_BLOCK_AXES), shape=shape)


@built_in("SPACE_TO_DEPTH", version=2, types=ALL_TYPES)
def space_to_depth(x: Spec, *, block_size: int) -> Prepared:
    """Gather each square block of pixels into the channels of one pixel."""
    batch, height, width, channels = _image_shape(x, block_size)
    rows, columns = _block_counts((height, width), (block_size, block_size))
    blocks = (batch, rows, block_size, columns, block_size, channels)
    shape = (batch, rows, columns, channels * block_size**2)
    return rearrange(x, Walk.dense(blocks).transpose(SWAP_BLOCK_AXES), shape=shape)


def _image_shape(x: Spec, block_size: int) -> Shape:
    """The input's [batch, height, width, channels], after checking its rank and the block size."""
    require(x.ndim == 4, f"the input {x} must have 4 axes")
    require(block_size > 0, f"the block size {block_size} must be positive")
    return x.shape


class SpaceToBatch(NamedTuple):
    """A SPACE_TO_BATCH_ND that pads. Without padding it is a plain `Rearrange`."""

    pad: Pad
    order: Rearrange  # over the padded input

    def run(self, x: Array, *_: Array) -> list[Array]:
        return self.order.run(self.pad.run(x))


@built_in("SPACE_TO_BATCH_ND", version=4, types=PLAIN_TYPES)
def space_to_batch(x: Spec, block_shape: Spec, paddings: Spec, *, out: Spec) -> Prepared:
    """Pad the spatial axes, cut them into blocks, and make a batch of each position within a block."""
    require_same_coding(x, out)
    block = _block(x, block_shape)
    amounts = ((0, 0), *margins(paddings, "paddings", len(block)), (0, 0))
    padded = x.shaped(padded_shape(x.shape, amounts))
    batch, *space, channels = padded.shape
    counts = _block_counts(space, block)

    # [batch, count 0, block 0, count 1, block 1, ..., channels] becomes [*block, batch, *counts, channels].
    split_shape = (batch, *_interleaved(counts, block), channels)
    channel_axis = len(split_shape) - 1
    count_axes = range(1, channel_axis, 2)
    block_axes = range(2, channel_axis, 2)
    walk = Walk.dense(split_shape).transpose((*block_axes, 0, *count_axes, channel_axis))
    moved = rearrange(padded, walk, shape=(batch * prod(block), *counts, channels))
    if padded.shape == x.shape:
        return moved
    pad = Pad(amounts, zero_code(out))
    return Prepared(SpaceToBatch(pad, cast(Rearrange, moved.op)), moved.outputs)


class BatchToSpace(NamedTuple):
    """A BATCH_TO_SPACE_ND that crops. Without cropping it is a plain `Rearrange`."""

    order: Rearrange
    crop: Rearrange  # over the result of `order`

    def run(self, x: Array, *_: Array) -> list[Array]:
        return self.crop.run(*self.order.run(x))


@built_in("BATCH_TO_SPACE_ND", version=4, types=ALL_TYPES)
def batch_to_space(x: Spec, block_shape: Spec, crops: Spec, *, out: Spec) -> Prepared:
    """Interleave batches as the positions within spatial blocks, and crop: SPACE_TO_BATCH_ND's inverse."""
    require_same_coding(x, out)
    block = _block(x, block_shape)
    rank = len(block)
    (batch,) = _block_counts(x.shape[:1], [prod(block)])
    *counts, channels = x.shape[1:]
    space = [count * length for count, length in zip(counts, block, strict=True)]

    # [*block, batch, *counts, channels] becomes [batch, count 0, block 0, count 1, block 1, ..., channels].
    split_shape = (*block, batch, *counts, channels)
    batch_axis = rank
    channel_axis = len(split_shape) - 1
    block_axes = range(batch_axis)
    count_axes = range(batch_axis + 1, channel_axis)
    walk = Walk.dense(split_shape).transpose((batch_axis, *_interleaved(count_axes, block_axes), channel_axis))
    moved = rearrange(x, walk, shape=(batch, *space, channels))

    amounts = margins(crops, "crops", rank)
    if not any(chain(*amounts)):
        return moved
    kept = [slice(before, length - after) for length, (before, after) in zip(space, amounts, strict=True)]
    require(all(part.start <= part.stop for part in kept), f"the crops {amounts} are larger than the image {space}")
    (uncropped,) = moved.outputs
    cropped = rearrange(uncropped, Walk.dense(uncropped.shape).at(slice(None), *kept))
    return Prepared(BatchToSpace(cast(Rearrange, moved.op), cast(Rearrange, cropped.op)), cropped.outputs)


def _interleaved(firsts: Sequence[int], seconds: Sequence[int]) -> list[int]:
    """[firsts[0], seconds[0], firsts[1], seconds[1], ...]"""
    return list(chain.from_iterable(zip(firsts, seconds, strict=True)))


def _block(x: Spec, block_shape: Spec) -> Shape:
    """A block's checked length along each spatial axis, which is any axis but the first and the last."""
    require(x.ndim >= 3, f"the input {x} must have at least 3 axes")
    block = integers(block_shape, "block shape", x.ndim - 2)
    require(min(block) > 0, f"the block shape {list(block)} must be positive")
    return block


def _block_counts(lengths: Sequence[int], block: Sequence[int]) -> list[int]:
    """How many blocks fit along each axis. They must fill it exactly."""
    pairs = list(zip(lengths, block, strict=True))
    require(all(whole % part == 0 for whole, part in pairs), f"{list(lengths)} is no multiple of {list(block)}")
    return [whole // part for whole, part in pairs]
