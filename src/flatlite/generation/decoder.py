"""Autoregressive decoding with a KV cache, which a model's `prefill` and `decode` signatures update in place.

A prefill takes many tokens at once, and only fills the cache. A decode step takes one, and also gives the logits of
the next. The decoder remembers which tokens the cache holds, so a call runs only those after the prefix that it
shares with the last call (prefix caching).

A prefill has a fixed width, and fewer tokens are padded. So a short one is derived from it, where that is possible.
"""

import math
import threading
from collections.abc import Callable, Mapping

import numpy as np

from flatlite.base.arrays import Array
from flatlite.compiled_model import CompiledModel
from flatlite.generation.signatures import (
    EMBEDDERS,
    PREFILL_KEY,
    TokenSignature,
    make_embedder,
    set_free_sizes,
    unknown_layout,
)
from flatlite.tensor_buffer import memory_of

# Costs, in the time that one more token adds to a prefill.
RUN_COST = 8  # of any prefill, which must read all the layers' weights
DECODE_COST = 16  # a step reads those too, and the weights that give the logits

SHORT_WIDTH = 16  # of the derived prefill; there is only one, as each takes as long to compile as the model's own


class CachedDecoder:
    """Gives the logits of the token that follows a sequence, running only the tokens that are not in its KV cache.

    `open_part` loads another model of the same container by its name, or gives None if there is no such model.
    `max_tokens` is the length of a cache that the model leaves free, and bounds the use of any other.
    """

    def __init__(
        self, model: CompiledModel, open_part: Callable[[str], CompiledModel | None], max_tokens: int | None = None
    ) -> None:
        signatures = model.get_signature_list()
        if "decode" not in signatures:
            raise unknown_layout(f"it has no signature 'decode', only {list(signatures)}")
        parts = {name: open_part(part) for name, part in EMBEDDERS.items() if name in signatures["decode"]["inputs"]}
        embedders = {name: make_embedder(part) for name, part in parts.items() if part}

        set_free_sizes(model, max_tokens)
        decode = TokenSignature(model, "decode", embedders)
        prefill_keys = [key for key in signatures if PREFILL_KEY.fullmatch(key)]
        prefills = {key: TokenSignature(model, key, embedders) for key in prefill_keys}
        _check_shared_cache(decode, prefills)
        self.vocabulary_size = _vocabulary_size(model, decode)

        cache_shapes = [decode.cache_details[name]["shape"] for name in sorted(decode.cache_details)]
        self.capacity = _capacity(decode.mask_shape, cache_shapes[0])  # in tokens
        self.max_tokens = min(self.capacity, max_tokens or self.capacity)
        # To rewind is to write over the cache from an earlier position. A ring buffer or a recurrent state cannot.
        self._can_rewind = all(self.capacity in shape for shape in cache_shapes)

        self._decode = decode
        fitting = [prefill for prefill in prefills.values() if prefill.width <= self.capacity]
        self._prefills = sorted(fitting, key=lambda prefill: prefill.width)
        # Padding is known to be harmless only where it lands in positions that later tokens write over.
        if self._can_rewind and self._prefills and self._prefills[0].width >= 2 * SHORT_WIDTH:
            short = self._prefills[0].shortened(SHORT_WIDTH)
            self._prefills[:0] = [short] if short else []
        self._cache = {name: model.create_input_buffer_by_name("decode", name) for name in decode.cache_details}
        self._cached_tokens: list[int] | None = []  # None once a run was cut short
        self._lock = threading.Lock()

    def prepare(self) -> None:
        """Compile what a short prompt needs, which would otherwise wait for its run."""
        if self._prefills:
            self._prefills[0].compile()

    def logits(self, tokens: list[int], padding: int = 0) -> tuple[Array, int]:
        """The logits of the token after `tokens`, and how many of `tokens` were already in the cache.

        `padding` is the token that fills up a prefill.
        """
        last = len(tokens) - 1  # always run, and by `decode`, as that gives the logits
        with self._lock:
            reused = self._reuse_prefix(tokens[:last])
            self._cached_tokens = None
            done = reused
            while done < len(tokens):
                signature, start = self._best_signature(done, last)
                done = done + 1 if signature is self._decode else min(start + signature.width, last)
                signature.run(tokens[start:done], start, padding, self._cache)
            self._cached_tokens = tokens.copy()
            return memory_of(self._decode.outputs["logits"]).astype(np.float32), reused

    def _reuse_prefix(self, tokens: list[int]) -> int:
        """How many leading tokens need not run again. A cache that is of no use is cleared."""
        cached = self._cached_tokens
        if cached is not None and tokens[: len(cached)] == cached:
            return len(cached)
        if cached is not None and self._can_rewind:
            for position, (token, cached_token) in enumerate(zip(tokens, cached, strict=False)):
                if token != cached_token:
                    return position
            return len(tokens)
        for buffer in self._cache.values():
            memory_of(buffer).fill(0)
        return 0

    def _best_signature(self, done: int, end: int) -> tuple[TokenSignature, int]:
        """The signature that runs most new tokens of `done:end` for its cost, and the position at which it starts."""
        best = self._decode, done
        best_rate = 1 / DECODE_COST
        for prefill in self._prefills:
            start = min(done, self.capacity - prefill.width)  # its padding must fit too, so it may go over old tokens
            new_tokens = min(start + prefill.width, end) - done
            rate = new_tokens / (prefill.width + RUN_COST)
            if rate > best_rate and (start == done or self._can_rewind):
                best = prefill, start
                best_rate = rate
        return best


def _check_shared_cache(decode: TokenSignature, prefills: Mapping[str, TokenSignature]) -> None:
    """Raise unless `decode` has a cache, and each part of a prefill's cache is also a part of that one."""
    if not decode.cache_details:
        raise unknown_layout("its 'decode' has no cache, which is an input and an output of one name")
    for key, prefill in prefills.items():
        for name, detail in prefill.cache_details.items():
            in_decode = decode.cache_details.get(name, {})
            if any(in_decode.get(field) != detail[field] for field in ("shape", "dtype")):
                raise unknown_layout(f"its {key!r} and its 'decode' do not have the same {name!r}")


def _vocabulary_size(model: CompiledModel, decode: TokenSignature) -> int:
    """How many logits a decode step gives. Raises unless they are floats, and those of one token."""
    logits = model.get_output_tensor_details("decode").get("logits", {"dtype": "", "shape": []})
    size: int = math.prod(logits["shape"])
    is_one_row = decode.width == 1 and size > 0 and logits["shape"][-1:] == [size]
    if not is_one_row or "float" not in logits["dtype"]:
        raise unknown_layout("its 'decode' does not give one token's 'logits', as floats")
    return size


def _capacity(mask_shape: list[int], keys_shape: list[int]) -> int:
    """How many tokens the KV cache holds."""
    if mask_shape:
        return mask_shape[-1]
    # With no mask to tell, the keys are [1, tokens, heads, size] or [1, heads, tokens, size].
    return max(keys_shape[1:3], default=0)
