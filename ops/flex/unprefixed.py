"""TensorFlow's ops under their bare names, such as `StringNGrams` for `FlexStringNGrams`.

With `allow_custom_ops`, the converter writes an op that it does not take for a Flex op as a custom op of the bare name.
It does so for TensorFlow Text's ops too. The attributes are then a FlexBuffers map, in place of a NodeDef.

Somebody's own op may have such a name too, as an `Atan` with an option `scale` does. TensorFlow's would ignore that
option and give wrong results, so it serves only a node whose options could be TensorFlow's.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from flatlite.ops.contract import Prepared, Spec
from flatlite.ops.registry import FOREIGN_OPS, Registration
from flatlite.schema.model import Operator
from flatlite.schema.wire.flexbuffer import read_flexbuffer

# The attributes that our ops have no use for, of those of TensorFlow's ops that have no capitalised one.
_UNUSED_ATTRIBUTES = frozenset({
    "acceptable_fraction", "allow_missing_files", "allowed_devices", "container", "dct_method", "debug_name",
    "delete_old_dirs", "delimiter", "dt", "dtype", "dtypes", "element_dtype", "end", "format", "init",
    "initial_num_buckets", "key_index", "max_load_factor", "memory_region_name", "offset", "out_type", "output_shapes",
    "output_stream", "output_types", "preferred_shard", "shape", "shape_dtype", "shape_type", "shared_name",
    "tensor_array_name", "try_recover_truncated", "use_node_name_sharing", "validate_shape", "value_index",
    "vocab_size",
})  # fmt: skip


class UnprefixedOp(Registration):
    """A Flex op that reads its attributes from a custom op's options."""

    def __init__(self, flex_op: Registration) -> None:
        super().__init__(flex_op.name, flex_op._prepare, types=" ".join(flex_op.types), typed=flex_op.typed)

    def serves(self, operator: Operator) -> bool:
        """Whether the node's options could be the attributes of TensorFlow's op."""
        if not operator.options:
            is_empty = not operator.custom_options or read_flexbuffer(operator.custom_options) == {}
            return is_empty  # or else they are in a format of their own
        has_type_attribute = any(name[:1].isupper() for name in operator.options)  # such as T
        if has_type_attribute or "all_options" in self._parameters.keywords:
            return True
        public = {name for name in operator.options if not name.startswith("_")}
        return all(self._parameters.keyword_for(len(operator.inputs), name) for name in public - _UNUSED_ATTRIBUTES)

    def prepare(self, inputs: Sequence[Spec | None], options: Mapping[str, Any], **facts: Any) -> Prepared:
        """`options` is not used, since bytes that are not UTF-8 have been lost from its strings."""
        from flatlite.schema.wire.node_def import read_custom_attributes  # few models need it

        attributes = read_custom_attributes(facts["raw_options"])
        return super().prepare(inputs, attributes, **facts | {"all_options": attributes})


def find_unprefixed(operator: Operator) -> Registration | None:
    """TensorFlow's op for a node that has its bare name, or None."""
    flex_op = FOREIGN_OPS.find(f"Flex{operator.name}")
    if flex_op is None:
        return None
    op = _unprefixed(flex_op)
    return op if op.serves(operator) else None


_unprefixed = cache(UnprefixedOp)
