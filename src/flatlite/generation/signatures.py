"""Calling a language model's signatures: which inputs they may have, and what is written into each."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ModelError
from flatlite.compiled_model import CompiledModel, shape_signatures, shortened
from flatlite.tensor_buffer import TensorBuffer, memory_of

# The names that converters give each kind of input.
TOKENS = ("tokens", "token_ids")
POSITIONS = ("input_pos", "positions")
MASKS = ("mask", "attn_mask")
SPAN = "param_tensor"  # where the tokens begin, and twice where they end
# For each input that takes embeddings in place of tokens: the model in the container that looks them up.
EMBEDDERS = {"embeddings": "tf_lite_embedder", "per_layer_embeddings": "tf_lite_per_layer_embedder"}

MASKED_SHARE = -0.7  # of the type's largest number: what a float mask adds to a score that must not count

PREFILL_KEY = re.compile(r"prefill(_\d+)?")
# The sizes for a model that leaves them free.
DEFAULT_CACHE_LENGTH = 4096  # as in LiteRT-LM
DEFAULT_PREFILL_WIDTH = 128

Embedder = Callable[[int], Array]  # from a token to its embedding


def unknown_layout(problem: str) -> ModelError:
    return ModelError(f"the model is not laid out as a language model that flatlite knows: {problem}")


def set_free_sizes(model: CompiledModel, max_tokens: int | None) -> None:
    """Choose each size of `decode` and the prefills that the model leaves free: the cache's length, and the width."""
    cache_length = max_tokens or DEFAULT_CACHE_LENGTH
    for key, names in model.get_signature_list().items():
        if key != "decode" and not PREFILL_KEY.fullmatch(key):
            continue
        width = 1 if key == "decode" else min(DEFAULT_PREFILL_WIDTH, cache_length)
        for name, shape in shape_signatures(model, key).items():
            if -1 in shape:
                meanings = _sizes_by_axis(name, len(shape), name in names["outputs"], width, cache_length)
                sizes = [meanings.get(axis, 1) if size == -1 else size for axis, size in enumerate(shape)]
                model.resize_input_tensor_by_name(key, name, sizes)


def _sizes_by_axis(name: str, rank: int, is_cache: bool, width: int, cache_length: int) -> dict[int, int]:
    """The size for each axis of an input that counts tokens. Any other free axis is a batch."""
    last = rank - 1
    if is_cache:
        return dict.fromkeys(range(1, rank), cache_length)  # converters differ in which axis it is
    if name in MASKS:
        return {last - 1: width, last: cache_length}
    if name in EMBEDDERS:
        return {1: width}
    return {last: width}


class TokenSignature:
    """A `prefill` or `decode` signature, which takes `width` tokens at once and adds them to the KV cache.

    Each input that has an output of the same name is a part of the cache. All others are filled in for each run.
    """

    def __init__(self, model: CompiledModel, key: str, embedders: Mapping[str, Embedder]) -> None:
        self._model = model
        self._key = key
        self._embedders = embedders
        self._output_names = model.get_signature_list()[key]["outputs"]
        details = model.get_input_tensor_details(key)
        self.cache_details = {name: detail for name, detail in details.items() if name in self._output_names}
        self._fed_details = {name: detail for name, detail in details.items() if name not in self.cache_details}
        self._check_input_names()

        self.width = math.prod(self._shape_of_any(POSITIONS))
        self.mask_shape = self._shape_of_any(MASKS)
        for name, detail in self._fed_details.items():
            if not self._can_fill(name, detail["shape"], np.dtype(detail["dtype"])):
                raise unknown_layout(f"the {name!r} of its {key!r} is {detail['dtype']}{detail['shape']}")

        # Made by the first run, since a signature may never be used.
        self._inputs: dict[str, TensorBuffer] = {}
        self.outputs: dict[str, TensorBuffer] = {}

    def shortened(self, width: int) -> "TokenSignature | None":
        """The same prefill for fewer tokens, if its graph proves that they come out as they would with padding."""
        if not self.cache_details:
            return None
        axes = {}
        for name, detail in self._fed_details.items():
            if name == SPAN:
                continue
            long_axes = [axis for axis, extent in enumerate(detail["shape"]) if extent > 1]
            if not long_axes or detail["shape"][long_axes[0]] != self.width:
                return None
            axes[name] = long_axes[0]
        model = shortened(self._model, self._key, axes, width, outputs=self.cache_details)
        return TokenSignature(model, self._key, self._embedders) if model else None

    def compile(self) -> None:
        """Compile the signature now, as a side effect of asking for the shapes of its outputs."""
        self._model.get_output_tensor_details(self._key)

    def run(self, tokens: Sequence[int], start: int, padding: int, cache: Mapping[str, TensorBuffer]) -> None:
        """Run on up to `width` tokens, the first at position `start`. The token `padding` fills the rest."""
        if not self.outputs:
            self._create_buffers(cache)
        end = start + len(tokens)
        spare = self.width - len(tokens)
        positions = np.array([*range(start, end), *[0] * spare])  # as LiteRT-LM pads, and so as models expect
        for name in self._fed_details:
            memory = memory_of(self._inputs[name])
            if name in TOKENS:
                memory[:] = [*tokens, *[padding] * spare]
            elif name in POSITIONS:
                memory[:] = positions
            elif name in MASKS:
                _write_causal_mask(memory, positions)
            elif name == SPAN:
                memory[:3] = start, end, end
            else:
                self._write_embeddings(memory, name, tokens)
        self._model.run_by_name(self._key, self._inputs, self.outputs)

    def _check_input_names(self) -> None:
        """Raise if an input is unknown, or if there is none for the tokens or for their positions."""
        known = (*TOKENS, *POSITIONS, *MASKS, SPAN, *self._embedders)
        for name in self._fed_details:
            if name not in known:
                source = f", which comes from a container's {EMBEDDERS[name]}" if name in EMBEDDERS else ""
                raise unknown_layout(f"its {self._key!r} takes {name!r}{source}")
        for alternatives in (*TOKENS, "embeddings"), POSITIONS:
            if self._fed_details.keys().isdisjoint(alternatives):
                raise unknown_layout(f"its {self._key!r} has no input {alternatives[0]!r}")

    def _shape_of_any(self, names: Sequence[str]) -> list[int]:
        """The shape of the first of these inputs that the signature has, or [] if it has none."""
        for name in names:
            if name in self._fed_details:
                return list(self._fed_details[name]["shape"])
        return []

    def _can_fill(self, name: str, shape: list[int], dtype: np.dtype[Any]) -> bool:
        """Whether an input has the type and size that `run` expects of its name."""
        size = math.prod(shape)
        if name in MASKS:
            return dtype.kind in "bf" and size > 0 and len(shape) > 1 and size == self.width * shape[-1]
        if name in EMBEDDERS:
            return dtype.kind == "f" and size > 0
        if dtype not in ("int32", "int64"):
            return False
        if name == SPAN:
            return size >= 3
        return size > 0 and size == self.width

    def _create_buffers(self, cache: Mapping[str, TensorBuffer]) -> None:
        """Bind each part of the cache as both input and output, so that it is updated in place."""
        shared = {name: cache[name] for name in self.cache_details}
        fed = {name: self._model.create_input_buffer_by_name(self._key, name) for name in self._fed_details}
        self._inputs = fed | shared
        self.outputs = {
            name: shared[name] if name in shared else self._model.create_output_buffer_by_name(self._key, name)
            for name in self._output_names
        }

    def _write_embeddings(self, memory: Array, name: str, tokens: Sequence[int]) -> None:
        """Write a row for each token, and zeros for the padding."""
        rows = np.stack([self._embedders[name](token) for token in tokens])
        if rows.shape[1] * self.width != memory.size:
            raise unknown_layout(f"its {EMBEDDERS[name]} gives {rows.shape[1]} values, which do not fit {name!r}")
        memory[: rows.size] = rows.ravel()
        memory[rows.size :] = 0


def _write_causal_mask(memory: Array, positions: Array) -> None:
    """Write a row for each token, which lets it attend to the cache up to its own position."""
    cache_positions = np.arange(memory.size // len(positions))
    is_visible = (cache_positions <= positions[:, None]).ravel()
    if memory.dtype == bool:
        memory[:] = is_visible
    else:
        memory[:] = np.where(is_visible, 0, MASKED_SHARE * np.finfo(memory.dtype).max)


def make_embedder(model: CompiledModel) -> Embedder:
    """A function that looks up one token's embedding in an embedder model."""
    signature_index = _one_token_signature(model)
    inputs = model.create_input_buffers(signature_index)
    outputs = model.create_output_buffers(signature_index)

    def embed(token: int) -> Array:
        memory_of(inputs[0])[0] = token
        model.run_by_index(signature_index, inputs, outputs)
        return memory_of(outputs[0]).copy()

    return embed


def _one_token_signature(model: CompiledModel) -> int:
    """The index of the first signature that takes one integer and has one output."""
    for index, (key, names) in enumerate(model.get_signature_list().items()):
        details = model.get_input_tensor_details(key).values()
        sizes_and_types = [(math.prod(detail["shape"]), detail["dtype"]) for detail in details]
        if sizes_and_types in ([(1, "int32")], [(1, "int64")]) and len(names["outputs"]) == 1:
            return index
    raise unknown_layout("its embedder has no signature from one token to one output")
