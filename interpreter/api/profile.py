"""Where a run's time goes. Nothing here is touched unless a profile is asked for."""

import time
from collections.abc import Iterator
from math import prod
from statistics import median
from typing import NamedTuple

from flatlite.interpreter.api.session import Session
from flatlite.interpreter.delegates.contract import Runnable
from flatlite.interpreter.execute.numpy_step import NumpyStep
from flatlite.ops.decomposition import Decomposition
from flatlite.ops.graph import Node, Work

# For each op that sums products: the input that holds its weights, and their axis of output channels.
WEIGHTS = {
    "CONV_2D": (1, 0), "CONV_3D": (1, 4), "DEPTHWISE_CONV_2D": (1, 3), "FULLY_CONNECTED": (1, 0),
    "FLATTEN_FULLY_CONNECTED": (1, 1), "SPARSE_OUTPUT_FULLY_CONNECTED": (2, 0),
}  # fmt: skip
# For each transposed convolution: the input that holds its image.
IMAGES = {"TRANSPOSE_CONV": 2, "CONV_3D_TRANSPOSE": 2, "Convolution2DTransposeBias": 0}


class Timing(NamedTuple):
    """One op, or several that run as one."""

    positions: tuple[int, ...]  # of the ops in the model
    names: tuple[str, ...]
    backend: str
    seconds: float
    multiply_adds: int  # that the back end really does
    bytes_moved: int
    share_of_peak: float | None  # of one core's measured rate of multiply-adds; None without the native compiler


def multiply_adds(node: Node) -> int:
    """How many products an op sums, by its definition."""
    shapes = [spec.shape if spec else () for spec in node.inputs]
    if node.op is None or not node.is_stock:
        return 0
    if isinstance(node.op, Decomposition):
        return sum(map(multiply_adds, node.op.nodes))
    if node.name in WEIGHTS:
        number, axis = WEIGHTS[node.name]
        return node.outputs[0].size * prod(shapes[number]) // max(shapes[number][axis], 1)
    if node.name in IMAGES:
        return prod(shapes[IMAGES[node.name]][:-1]) * prod(shapes[1])
    if node.name == "BATCH_MATMUL":
        op = getattr(node.op, "inner", node.op)  # of float16
        return node.outputs[0].size * shapes[0][-2 if op.transpose_x else -1]
    if node.name.endswith(("LSTM", "RNN", "SVDF")):
        matrices = [spec for spec in node.inputs[1:] if spec and spec.ndim == 2 and not spec.is_variable]
        return prod(shapes[0][:-1]) * sum(spec.size for spec in matrices)
    return 0


def profile(session: Session, runs: int) -> list[Timing]:
    """The median of `runs` runs. Pieces that do the same ops, such as the turns of a loop, are added up."""
    program = session.allocate()
    peak_rate = next((d.peak_rate for d in session.loaded.delegates if hasattr(d, "peak_rate")), None)
    samples: dict[tuple[tuple[int, str], ...], list[tuple[float, int, int, bool]]] = {}
    for _ in range(runs):
        totals: dict[tuple[tuple[int, str], ...], tuple[float, int, int, bool]] = {}
        for step, ops in zip(program.steps, program.step_ops, strict=True):
            for work, seconds in _timed(step, ops):
                spent, products, moved, is_integer = totals.get(key := tuple(work.ops), (0, 0, 0, False))
                totals[key] = (
                    spent + seconds,
                    products + work.multiply_adds,
                    moved + work.bytes_moved,
                    is_integer or work.is_integer,
                )
        for key, total in totals.items():
            samples.setdefault(key, []).append(total)

    timings = []
    for key, found in samples.items():
        (positions, names), (_, products, moved, is_integer) = zip(*key, strict=True), found[-1]
        seconds = median(sample[0] for sample in found)
        share = products / max(seconds, 1e-9) / peak_rate(is_integer) if peak_rate else None
        timings.append(Timing(positions, names, program.backends[positions[0]], seconds, products, moved, share))
    return timings


def _timed(step: Runnable, ops: list[tuple[int, str]]) -> Iterator[tuple[Work, float]]:
    if hasattr(step, "timed"):
        yield from step.timed()
        return
    start = time.perf_counter()
    step()
    seconds = time.perf_counter() - start
    if isinstance(step, NumpyStep):
        moved = sum(step.arrays[spec].nbytes for spec in (*step.node.inputs, *step.node.outputs) if spec)
        yield Work(ops, multiply_adds(step.node), moved), seconds
    else:
        yield Work(ops), seconds
