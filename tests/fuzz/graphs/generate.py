"""From a seed to a graph."""

import math
from contextlib import suppress

from tests.fuzz.graphs.draft import KINDS, Unfit, need
from tests.fuzz.graphs.graph import F32, Graph
from tests.fuzz.graphs.moves import Moves

# How often each move is drawn.
ANY = {
    "conv": 12, "depthwise": 7, "transpose_conv": 4, "dense": 5, "batch_matmul": 4, "pool": 5, "binary": 12,
    "concat": 6, "pad": 4, "slice": 3, "strided_slice": 3, "resize": 3, "reduce": 4, "softmax": 3, "activation": 7,
    "prelu": 1, "transpose": 4, "reshape": 4, "convert": 4, "shuffle_blocks": 1, "remember": 2,
    "attention": 6, "update": 2,
}  # fmt: skip
LAYERS = {
    "conv": 12, "depthwise": 7, "transpose_conv": 2, "pool": 3, "binary": 6, "concat": 3, "pad": 2, "activation": 3,
    "resize": 2, "strided_slice": 1, "slice": 1, "convert": 1, "remember": 1,
}  # fmt: skip
COPIES = {
    "concat": 6, "pad": 4, "slice": 4, "strided_slice": 5, "transpose": 6, "reshape": 6, "binary": 8, "activation": 3,
    "convert": 2, "shuffle_blocks": 2, "resize": 1, "reduce": 2, "dense": 1, "conv": 1, "depthwise": 1, "pool": 1,
    "batch_matmul": 1, "softmax": 1, "remember": 3, "attention": 4, "update": 3,
}  # fmt: skip

# For each style: its moves, and the fewest and the most nodes.
STYLES = {
    "mixed": (ANY, 2, 8),  # a fifth are large pictures
    "layers": (LAYERS, 3, 8),  # convolutional networks on small pictures
    "copies": (COPIES, 8, 24),  # tiny tensors, for the passes
    "wild": (ANY, 2, 8),  # integers with extreme scales
}


def generate(seed: int, style: str, numerics: str = "litert") -> Graph:
    draft = Moves(seed, style, numerics == "micro")
    r, (moves, fewest, most), shape = draft.r, STYLES[style], _first_shape(draft)
    draft.most_cells = max(draft.most_cells, math.prod(shape))
    dtype = KINDS[draft.kind] if draft.chance(0.9) else F32
    magnitude = 10 ** r.uniform(-4, 3) if draft.is_extreme and dtype != F32 else 10 ** r.uniform(-0.5, 0.5)
    draft.tensors.append(first := draft.fed(draft.fresh(shape, dtype, magnitude)))
    if dtype != KINDS[draft.kind]:
        draft.add("QUANTIZE", [first], draft.fresh(shape, KINDS[draft.kind], magnitude))
    moves, wanted = LAYERS if draft.is_large else moves, r.randint(fewest, most)
    for _ in range(200):
        x = draft.tensors[-1] if draft.chance(0.75) else r.choice(draft.tensors)
        if style == "wild":  # saturated outputs would tell the next op nothing
            x = draft.fed(draft.fresh(x.shape, x.dtype, 10 ** r.uniform(-6, 4) if x.dtype != F32 else 1))
            draft.tensors.append(x)
        with suppress(Unfit):
            need(x.dtype == F32 or not x.slack)
            getattr(draft, r.choices(list(moves), list(moves.values()))[0])(x)
        if len(draft.nodes) >= wanted:
            break
    return Graph(draft.nodes, [node.output for node in draft.nodes if draft.chance(0.12)])


def _first_shape(draft: Moves) -> tuple[int, ...]:
    r = draft.r
    if draft.is_large:
        return r.choice((1, 1, 1, 2)), r.randint(24, 110), r.randint(24, 110), r.randint(1, 40)
    if draft.style == "layers":
        height = r.choice((1, r.randint(2, 60), r.randint(20, 60)))
        return r.choice((1, 1, 1, 2, 3)), height, r.randint(1, 30), r.randint(1, 33)
    if draft.style == "copies":
        return tuple(r.choice((1, 2, 2, 3, 4, 4, 6, 8, 17)) for _ in range(r.choice((2, 3, 4, 4, 4))))
    if draft.chance(0.75):
        return r.choice((1, 1, 1, 2, 3)), r.randint(1, 19), r.randint(1, 19), draft.channels()
    return *(r.randint(1, 7) for _ in range(r.choice((0, 1, 1, 2, 2, 4)))), draft.channels()
