"""A model's `prefill` and `decode` signatures, over one cache that they update in place."""

import math
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ModelError
from flatlite.compiled_model import CompiledModel
from flatlite.tensor_buffer import TensorBuffer, memory_of

TOKENS, POSITIONS, MASKS = ("tokens", "token_ids"), ("input_pos", "positions"), ("mask", "attn_mask")
SPAN = "param_tensor"  # where the tokens begin, and twice where they end
EMBEDDERS = {"embeddings": "tf_lite_embedder", "per_layer_embeddings": "tf_lite_per_layer_embedder"}
DECODE_COST = 8  # a step reads all the weights, which takes about as long as this many tokens of a prefill

Embedder = Callable[[int], Array]


def unknown_layout(problem: str) -> ModelError:
    return ModelError(f"the model is not laid out as a language model that flatlite knows: {problem}")


class Stride:
    """A signature that takes `width` tokens at once."""

    def __init__(self, model: CompiledModel, key: str, embedders: Mapping[str, Embedder]) -> None:
        self._model, self._key, self._embedders = model, key, embedders
        self._written = model.get_signature_list()[key]["outputs"]
        details = model.get_input_tensor_details(key)
        self.state = {name: detail for name, detail in details.items() if name in self._written}
        self._fed = {name: detail for name, detail in details.items() if name not in self.state}
        if strange := [name for name in self._fed if name not in (*TOKENS, *POSITIONS, *MASKS, SPAN, *embedders)]:
            source = f", which comes from a container's {EMBEDDERS[strange[0]]}" if strange[0] in EMBEDDERS else ""
            raise unknown_layout(f"its {key!r} takes {strange[0]!r}{source}")
        for names in (*TOKENS, "embeddings"), POSITIONS:
            if not self._fed.keys() & names:
                raise unknown_layout(f"its {key!r} has no input {names[0]!r}")
        self.width = next(math.prod(self._fed[name]["shape"]) for name in POSITIONS if name in self._fed)
        self.mask_shape: list[int] = next((self._fed[name]["shape"] for name in MASKS if name in self._fed), [])
        for name, detail in self._fed.items():
            if not self._suits(name, detail["shape"], np.dtype(detail["dtype"])):
                raise unknown_layout(f"the {name!r} of its {key!r} is {detail['dtype']}{detail['shape']}")
        self._inputs: dict[str, TensorBuffer] = {}
        self.outputs: dict[str, TensorBuffer] = {}

    def compile(self) -> None:
        self._model.get_output_tensor_details(self._key)

    def _suits(self, name: str, shape: list[int], dtype: np.dtype[Any]) -> bool:
        size = math.prod(shape)
        if name in MASKS:
            return dtype.kind in "bf" and size > 0 and len(shape) > 1 and size == self.width * shape[-1]
        if name in EMBEDDERS:
            return dtype.kind == "f" and size > 0
        return dtype in ("int32", "int64") and (size >= 3 if name == SPAN else size == self.width > 0)

    def run(self, tokens: Sequence[int], start: int, padding: int, state: Mapping[str, TensorBuffer]) -> None:
        model, key = self._model, self._key
        if not self.outputs:
            self._inputs = {
                n: state[n] if n in self.state else model.create_input_buffer_by_name(key, n)
                for n in (*self._fed, *self.state)
            }
            self.outputs = {
                n: state[n] if n in self.state else model.create_output_buffer_by_name(key, n) for n in self._written
            }
        end, spare = start + len(tokens), self.width - len(tokens)
        positions = np.array([*range(start, end), *[0] * spare])  # as LiteRT-LM pads, and so as models expect
        for name in self._fed:
            memory = memory_of(self._inputs[name])
            if name in TOKENS:
                memory[:] = [*tokens, *[padding] * spare]
            elif name in POSITIONS:
                memory[:] = positions
            elif name in MASKS:
                seen = (np.arange(memory.size // self.width) <= positions[:, None]).ravel()
                memory[:] = seen if memory.dtype == bool else np.where(seen, 0, -0.7 * np.finfo(memory.dtype).max)
            elif name == SPAN:
                memory[:3] = start, end, end
            else:
                rows = np.stack([self._embedders[name](token) for token in tokens])
                if rows.shape[1] * self.width != memory.size:
                    raise unknown_layout(
                        f"its {EMBEDDERS[name]} gives {rows.shape[1]} values, which do not fit {name!r}"
                    )
                memory[: rows.size], memory[rows.size :] = rows.ravel(), 0
        model.run_by_name(key, self._inputs, self.outputs)


def embedder(model: CompiledModel) -> Embedder:
    """From the signature that takes one token."""
    for number, (key, names) in enumerate(model.get_signature_list().items()):
        takes = [(math.prod(x["shape"]), x["dtype"]) for x in model.get_input_tensor_details(key).values()]
        if takes in ([(1, "int32")], [(1, "int64")]) and len(names["outputs"]) == 1:
            inputs, outputs = model.create_input_buffers(number), model.create_output_buffers(number)
            break
    else:
        raise unknown_layout("its embedder has no signature from one token to one output")

    def embed(token: int) -> Array:
        memory_of(inputs[0])[0] = token
        model.run_by_index(number, inputs, outputs)
        return memory_of(outputs[0]).copy()

    return embed


class CachedDecoder:
    """Scores the token that follows some. It runs only those that are not yet in its cache."""

    def __init__(self, model: CompiledModel, open_part: Callable[[str], CompiledModel | None]) -> None:
        signatures = model.get_signature_list()
        if "decode" not in signatures:
            raise unknown_layout(f"it has no signature 'decode', only {list(signatures)}")
        parts = {name: open_part(part) for name, part in EMBEDDERS.items() if name in signatures["decode"]["inputs"]}
        embedders = {name: embedder(part) for name, part in parts.items() if part}
        self._decode = decode = Stride(model, "decode", embedders)
        prefills = {key: Stride(model, key, embedders) for key in signatures if re.fullmatch(r"prefill(_\d+)?", key)}
        if not decode.state:
            raise unknown_layout("its 'decode' has no cache, which is an input and an output of one name")
        for key, prefill in prefills.items():
            for name, detail in prefill.state.items():
                if any(decode.state.get(name, {}).get(side) != detail[side] for side in ("shape", "dtype")):
                    raise unknown_layout(f"its {key!r} and its 'decode' do not have the same {name!r}")
        logits = model.get_output_tensor_details("decode").get("logits", {"dtype": "", "shape": []})
        self.choices = math.prod(logits["shape"])
        is_one_row = decode.width == 1 and self.choices > 0 and logits["shape"][-1:] == [self.choices]
        if not is_one_row or "float" not in logits["dtype"]:
            raise unknown_layout("its 'decode' does not give one token's 'logits', as floats")

        shapes = [decode.state[name]["shape"] for name in sorted(decode.state)]
        # With no mask to tell, the keys are [1, tokens, heads, size] or [1, heads, tokens, size].
        self.capacity: int = max(decode.mask_shape[-1:] or shapes[0][1:3], default=0)
        self._can_rewind = all(self.capacity in shape for shape in shapes)  # a ring buffer or a recurrent state cannot
        self._prefills = sorted((p for p in prefills.values() if p.width <= self.capacity), key=lambda p: p.width)
        self._state = {name: model.create_input_buffer_by_name("decode", name) for name in decode.state}
        self._cached: list[int] | None = []  # None once a run was cut short
        self._lock = threading.Lock()

    def prepare(self) -> None:
        """Compile what a short prompt needs, which would otherwise wait for its run."""
        for prefill in self._prefills[:1]:
            prefill.compile()

    def logits(self, tokens: list[int], padding: int = 0) -> tuple[Array, int]:
        """Also how many of the tokens were in the cache. `padding` is the token that fills up a prefill."""
        with self._lock:
            at = kept = self._keep(tokens[:-1])
            self._cached = None
            while at < len(tokens):
                stride, start = self._next(at, len(tokens) - 1)
                at = at + 1 if stride is self._decode else min(start + stride.width, len(tokens) - 1)
                stride.run(tokens[start:at], start, padding, self._state)
            self._cached = tokens.copy()
            return memory_of(self._decode.outputs["logits"]).astype(np.float32), kept

    def _keep(self, tokens: list[int]) -> int:
        cached = self._cached
        if cached is not None and tokens[: len(cached)] == cached:
            return len(cached)
        if cached is not None and self._can_rewind:
            return next((at for at, (a, b) in enumerate(zip(tokens, cached, strict=False)) if a != b), len(tokens))
        for buffer in self._state.values():
            memory_of(buffer).fill(0)
        return 0

    def _next(self, at: int, end: int) -> tuple[Stride, int]:
        """The signature that gets furthest towards `end` for its cost, and where it starts."""
        best, start, most = self._decode, at, 1 / DECODE_COST
        for prefill in self._prefills:
            first = min(at, self.capacity - prefill.width)  # its padding must fit too, so it may go over old tokens
            gain = (min(first + prefill.width, end) - at) / (prefill.width + DECODE_COST)
            if gain > most and (first == at or self._can_rewind):
                best, start, most = prefill, first, gain
        return best, start
