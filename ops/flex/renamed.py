"""Ops that are one builtin under another name, whose NumPy code serves every type."""

from collections.abc import Mapping, Sequence
from typing import Any

from flatlite.ops.contract import Prepared, Spec
from flatlite.ops.decomposition import DecompositionBuilder
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op


def _rename(name: str, builtin: str, types: str = "", **defaults: Any) -> None:
    """`defaults` are those of the attributes, which have the names of the builtin's options."""

    @foreign_op(name, types=types)
    def prepare(*inputs: Spec, outputs: Sequence[Spec], all_options: Mapping[str, Any], context: Context) -> Prepared:
        s = DecompositionBuilder(context, *inputs)
        options = {option: all_options.get(option, default) for option, default in defaults.items()}
        return s.finish(*s.of_any_type(builtin, *inputs, dtypes=[out.dtype for out in outputs], **options))


INTEGERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
FLOATS = "float32 float64"  # narrower ones are widened
REALS = f"{FLOATS} {INTEGERS}"
COMPLEX = "complex64 complex128"
NUMBERS = f"{REALS} {COMPLEX}"

_rename("FlexBitcast", "BITCAST", f"{NUMBERS} float16 bfloat16 bool")
_rename("FlexBroadcastArgs", "BROADCAST_ARGS", "int32 int64")
_rename("FlexBroadcastTo", "BROADCAST_TO")
_rename("FlexBucketize", "BUCKETIZE", REALS, boundaries=())
_rename("FlexCumsum", "CUMSUM", NUMBERS, exclusive=False, reverse=False)
_rename("FlexExpandDims", "EXPAND_DIMS")
_rename("FlexFill", "FILL")
_rename("FlexGather", "GATHER")
_rename("FlexGatherNd", "GATHER_ND")
_rename("FlexMirrorPad", "MIRROR_PAD", mode="REFLECT")
_rename("FlexPack", "PACK", axis=0)
_rename("FlexPadV2", "PADV2")
_rename("FlexRank", "RANK")
_rename("FlexReverseSequence", "REVERSE_SEQUENCE", seq_dim=0, batch_dim=0)
_rename("FlexReverseV2", "REVERSE_V2")
_rename("FlexScatterNd", "SCATTER_ND")
_rename("FlexShape", "SHAPE")
_rename("FlexSlice", "SLICE")
_rename("FlexSplitV", "SPLIT_V")
_rename("FlexSqueeze", "SQUEEZE", squeeze_dims=())
_rename("FlexTile", "TILE")
_rename("FlexTopKV2", "TOPK_V2", REALS)
_rename("FlexTranspose", "TRANSPOSE")
_rename("FlexUnique", "UNIQUE")
_rename("FlexUnpack", "UNPACK", axis=0)
_rename("FlexUnsortedSegmentMax", "UNSORTED_SEGMENT_MAX", f"{REALS} float16")
_rename("FlexUnsortedSegmentMin", "UNSORTED_SEGMENT_MIN", f"{REALS} float16")
_rename("FlexUnsortedSegmentProd", "UNSORTED_SEGMENT_PROD", NUMBERS)
_rename("FlexUnsortedSegmentSum", "UNSORTED_SEGMENT_SUM", NUMBERS)
_rename("FlexWhere", "WHERE")
