"""Stand-ins for real transformers: an encoder and a decoder of MiniLM's width, with random hybrid int8 weights."""

import numpy as np

from flatlite import ModelBuilder

WIDTH = 384
HEADS = 12
HEAD_SIZE = WIDTH // HEADS
HIDDEN = 4 * WIDTH
VOCABULARY = 1000


class Layers:
    """Adds a transformer's layers to a subgraph, for a sequence of `tokens` tokens, or of any length if that is -1."""

    def __init__(self, builder: ModelBuilder, tokens: int) -> None:
        self.b = builder
        self.tokens = tokens
        self.rows = abs(tokens)  # the length that tensors declare
        self.rng = np.random.default_rng(0)  # seeded alike, so that all subgraphs have the same weights

    def dense(self, x: int, inputs: int, outputs: int) -> int:
        weights = self.b.constant(self.rng.integers(-127, 127, (outputs, inputs), np.int8), scale=0.0005)
        bias = np.zeros(outputs, np.float32)
        out = self.b.tensor((1, self.rows, outputs))
        return self.b.op(
            "FULLY_CONNECTED", [x, weights, bias], out, keep_num_dims=True, asymmetric_quantize_inputs=True
        )

    def heads(self, x: int) -> int:
        """Project to queries, keys or values, of the shape (1, heads, tokens, head size)."""
        projected = self.dense(x, WIDTH, WIDTH)
        split = self._reshape(projected, 1, self.tokens, HEADS, HEAD_SIZE)
        return self._swap_middle_axes(split, 1, HEADS, self.rows, HEAD_SIZE)

    def attention(self, queries: int, keys: int, values: int, key_count: int, mask: int | None = None) -> int:
        """Scaled dot-product attention, with the heads joined again."""
        b = self.b
        scores_shape = (1, HEADS, self.rows, key_count)
        scores = b.op("BATCH_MATMUL", [queries, keys], b.tensor(scores_shape), adj_y=True)
        if mask is not None:
            scores = b.op("ADD", [scores, mask], b.tensor(scores_shape))
        weights = b.op("SOFTMAX", [scores], beta=HEAD_SIZE**-0.5)
        mixed = b.op("BATCH_MATMUL", [weights, values], b.tensor((1, HEADS, self.rows, HEAD_SIZE)))
        by_token = self._swap_middle_axes(mixed, 1, self.rows, HEADS, HEAD_SIZE)
        return self._reshape(by_token, 1, self.tokens, WIDTH)

    def finish_block(self, x: int, attended: int) -> int:
        """The output projection and the feed-forward network, each with a residual and a layer normalisation."""
        x = self._normalise(self.b.op("ADD", [x, self.dense(attended, WIDTH, WIDTH)]))
        hidden = self.b.op("GELU", [self.dense(x, WIDTH, HIDDEN)])
        return self._normalise(self.b.op("ADD", [x, self.dense(hidden, HIDDEN, WIDTH)]))

    def _normalise(self, x: int) -> int:
        b = self.b
        centred = b.op("SUB", [x, self._mean(x)])
        variance = self._mean(b.op("MUL", [centred, centred]))
        return b.op("MUL", [centred, b.op("RSQRT", [b.op("ADD", [variance, np.float32([1e-6])])])])

    def _mean(self, x: int) -> int:
        return self.b.op("MEAN", [x, np.int32([2])], self.b.tensor((1, self.rows, 1)), keep_dims=True)

    def _reshape(self, x: int, *shape: int) -> int:
        return self.b.op("RESHAPE", [x, np.int32(shape)], self.b.tensor([abs(size) for size in shape]))

    def _swap_middle_axes(self, x: int, *shape: int) -> int:
        return self.b.op("TRANSPOSE", [x, np.int32([0, 2, 1, 3])], self.b.tensor(shape))


def encoder(blocks: int = 6) -> bytes:
    """A text encoder of MiniLM's size, which takes the embeddings of any number of tokens."""
    b = ModelBuilder()
    layers = Layers(b, tokens=-1)
    x = b.input("x", (1, -1, WIDTH))
    for _ in range(blocks):
        attended = layers.attention(layers.heads(x), layers.heads(x), layers.heads(x), key_count=1)
        x = layers.finish_block(x, attended)
    b.output(x)
    return b.build()


def decoder(blocks: int = 2, prefill: int = 32, cache_length: int = 256) -> bytes:
    """A language model with a KV cache, and the signatures that `litert-torch` gives one."""
    b = ModelBuilder()
    _add_signature(b, "decode", 1, blocks, cache_length)
    _add_signature(b.subgraph("prefill"), f"prefill_{prefill}", prefill, blocks, cache_length)
    return b.build()


def _add_signature(b: ModelBuilder, key: str, tokens: int, blocks: int, cache_length: int) -> None:
    """Make `b` the subgraph that puts `tokens` tokens into the cache. Only `decode` also gives logits."""
    layers = Layers(b, tokens)
    inputs = {
        "tokens": b.input("tokens", (1, tokens), np.int32),
        "input_pos": b.input("input_pos", (tokens,), np.int32),
        "mask": b.input("mask", (1, 1, tokens, cache_length)),
    }
    outputs = {}
    embeddings = layers.rng.standard_normal((VOCABULARY, WIDTH), np.float32)
    x = b.op("GATHER", [embeddings, inputs["tokens"]], b.tensor((1, tokens, WIDTH)))
    first_position = b.op("GATHER", [inputs["input_pos"], np.int32([0])], b.tensor((1,), np.int32))
    corner = b.op("MUL", [first_position, np.int32([0, 0, 1, 0])], b.tensor((4,), np.int32))  # of the cache's update
    for block in range(blocks):
        names = f"kv_cache_k_{block}", f"kv_cache_v_{block}"
        for name in names:
            inputs[name] = b.input(name, (1, HEADS, cache_length, HEAD_SIZE))
            outputs[name] = b.op("DYNAMIC_UPDATE_SLICE", [inputs[name], layers.heads(x), corner])
        if key != "decode" and block == blocks - 1:
            break  # the cache is complete, and nothing reads the rest of the last block
        keys, values = (outputs[name] for name in names)
        x = layers.finish_block(x, layers.attention(layers.heads(x), keys, values, cache_length, inputs["mask"]))
    if key == "decode":
        outputs["logits"] = layers.dense(x, WIDTH, VOCABULARY)
    b.output(*outputs.values())
    b.signature(key, inputs=inputs, outputs=outputs)
