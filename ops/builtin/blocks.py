"""Ops that move blocks of pixels to and from the channels or the batch."""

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


@built_in("DEPTH_TO_SPACE", version=2, types=ALL_TYPES)
def depth_to_space(x: Spec, *, block_size: int) -> Prepared:
    batch, height, width, channels = _image_shape(x, block_size)
    depth, left_over = divmod(channels, block_size**2)
    require(not left_over, f"the channels of {x} do not make blocks of {block_size}×{block_size}")
    blocks = (batch, height, width, block_size, block_size, depth)
    shape = (batch, height * block_size, width * block_size, depth)
    return rearrange(x, Walk.dense(blocks).transpose((0, 1, 3, 2, 4, 5)), shape=shape)


@built_in("SPACE_TO_DEPTH", version=2, types=ALL_TYPES)
def space_to_depth(x: Spec, *, block_size: int) -> Prepared:
    batch, height, width, channels = _image_shape(x, block_size)
    rows, columns = _block_counts((height, width), (block_size, block_size))
    blocks = (batch, rows, block_size, columns, block_size, channels)
    return rearrange(
        x, Walk.dense(blocks).transpose((0, 1, 3, 2, 4, 5)), shape=(batch, rows, columns, channels * block_size**2)
    )


def _image_shape(x: Spec, block_size: int) -> Shape:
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
    require_same_coding(x, out)
    block = _block(x, block_shape)
    amounts = ((0, 0), *margins(paddings, "paddings", len(block)), (0, 0))
    padded = x.shaped(padded_shape(x.shape, amounts))
    batch, *space, channels = padded.shape
    counts = _block_counts(space, block)
    blocks = (batch, *chain(*zip(counts, block, strict=True)), channels)
    last = len(blocks) - 1
    axes = (*range(2, last, 2), 0, *range(1, last, 2), last)
    moved = rearrange(padded, Walk.dense(blocks).transpose(axes), shape=(batch * prod(block), *counts, channels))
    if padded.shape == x.shape:
        return moved
    return Prepared(SpaceToBatch(Pad(amounts, zero_code(out)), cast(Rearrange, moved.op)), moved.outputs)


class BatchToSpace(NamedTuple):
    """A BATCH_TO_SPACE_ND that crops. Without cropping it is a plain `Rearrange`."""

    order: Rearrange
    crop: Rearrange  # over the result of `order`

    def run(self, x: Array, *_: Array) -> list[Array]:
        return self.crop.run(*self.order.run(x))


@built_in("BATCH_TO_SPACE_ND", version=4, types=ALL_TYPES)
def batch_to_space(x: Spec, block_shape: Spec, crops: Spec, *, out: Spec) -> Prepared:
    require_same_coding(x, out)
    block = _block(x, block_shape)
    rank = len(block)
    (batch,) = _block_counts(x.shape[:1], [prod(block)])
    *counts, channels = x.shape[1:]
    space = [count * length for count, length in zip(counts, block, strict=True)]
    blocks = (*block, batch, *counts, channels)
    axes = (rank, *chain(*((rank + 1 + axis, axis) for axis in range(rank))), 2 * rank + 1)
    moved = rearrange(x, Walk.dense(blocks).transpose(axes), shape=(batch, *space, channels))

    amounts = margins(crops, "crops", rank)
    if not any(chain(*amounts)):
        return moved
    kept = [slice(before, length - after) for length, (before, after) in zip(space, amounts, strict=True)]
    require(all(part.start <= part.stop for part in kept), f"the crops {amounts} are larger than the image {space}")
    cropped = rearrange(moved.outputs[0], Walk.dense(moved.outputs[0].shape).at(slice(None), *kept))
    return Prepared(BatchToSpace(cast(Rearrange, moved.op), cast(Rearrange, cropped.op)), cropped.outputs)


def _block(x: Spec, block_shape: Spec) -> Shape:
    require(x.ndim >= 3, f"the input {x} must have at least 3 axes")
    block = integers(block_shape, "block shape", x.ndim - 2)
    require(min(block) > 0, f"the block shape {list(block)} must be positive")
    return block


def _block_counts(lengths: Sequence[int], block: Sequence[int]) -> list[int]:
    pairs = list(zip(lengths, block, strict=True))
    require(all(whole % part == 0 for whole, part in pairs), f"{list(lengths)} is no multiple of {list(block)}")
    return [whole // part for whole, part in pairs]
