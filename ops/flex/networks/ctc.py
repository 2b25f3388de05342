"""Decoding connectionist temporal classification: from scores over [time, batch, class] to sparse rows of labels."""

import heapq
import math
from collections import defaultdict
from itertools import groupby

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.deadline import check_time
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.rows import sparse_rows, sparse_specs
from flatlite.ops.geometry.indexing import check_indices, require_integers
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

Spelling = tuple[int, ...]
Beam = dict[Spelling, tuple[float, float]]  # the log probabilities that a path ends in a blank, and in its last label
BYTES_PER_PATH = 400  # apart from its labels


@foreign_op("FlexCTCGreedyDecoder", types="float32 float64")
def ctc_greedy_decoder(x: Spec, lengths: Spec, *, merge_repeated: bool = False, blank_index: int = -1) -> Prepared:
    _, batch, classes = _dimensions(x, lengths)
    require(-classes <= blank_index < classes, f"the blank {blank_index} is not among {classes} classes")

    def run(scores: Array, lengths: Array) -> tuple[Array, ...]:
        sequences = _sequences(scores, lengths)
        paths = [_merged(steps.argmax(axis=1).tolist(), merge_repeated) for steps in sequences]
        rows = [[label for label in path if label != blank_index % classes] for path in paths]
        costs = np.array([-steps.max(axis=1).sum() for steps in sequences], x.dtype)
        return *sparse_rows(rows, np.int64), costs.reshape(batch, 1)

    return Prepared(Formula(run), [*sparse_specs(np.int64), x.shaped((batch, 1))], dynamic=True)


@foreign_op("FlexCTCBeamSearchDecoder", types="float32 float64")
def ctc_beam_search_decoder(
    x: Spec,
    lengths: Spec,
    *,
    outputs: list[Spec],
    context: Context,
    beam_width: int,
    top_paths: int,
    merge_repeated: bool = True,
) -> Prepared:
    """The last class is the blank."""
    time, batch, classes = _dimensions(x, lengths)
    require(1 <= top_paths <= beam_width, f"a beam of {beam_width} cannot give {top_paths} paths")
    require(len(outputs) == 3 * top_paths + 1, f"{len(outputs)} outputs cannot hold {top_paths} paths")
    width = min(beam_width, classes ** min(time, 64))
    context.limits.check("tensor_bytes", width * (BYTES_PER_PATH + 16 * time), "its beam")

    def best_paths(steps: Array) -> list[tuple[list[int], float]]:
        shifted = steps.astype(np.float64) - steps.max(axis=1, keepdims=True)
        beam: Beam = {(): (0, -math.inf)}
        for step in shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)):
            beam = _advanced(beam, step, beam_width)
        require(len(beam) >= top_paths, f"it found {len(beam)} paths, fewer than top_paths={top_paths}")
        return [(_merged(list(path), merge_repeated), total) for path, total in _ranked(beam)[:top_paths]]

    def run(scores: Array, lengths: Array) -> list[Array]:
        found = list(map(best_paths, _sequences(scores, lengths)))
        decoded = [sparse_rows([paths[n][0] for paths in found], np.int64) for n in range(top_paths)]
        totals = np.array([total for paths in found for _, total in paths], x.dtype).reshape(batch, top_paths)
        return [*(parts[kind] for kind in range(3) for parts in decoded), totals]

    specs = [spec for spec in sparse_specs(np.int64) for _ in range(top_paths)]
    return Prepared(Formula(run), [*specs, x.shaped((batch, top_paths))], dynamic=True, work=x.size * width * 256)


def _advanced(beam: Beam, step: Array, width: int) -> Beam:
    """The best paths after one more step: each as it is, or with one more label.

    As in TensorFlow, the better paths grow first, and a path that was pushed out before its parent's turn does not.
    """
    ranked = _ranked(beam)
    totals, children, new = dict(ranked), defaultdict(list), {}
    for path, total in ranked:
        in_label = beam[path][1]
        if path and (parent := path[:-1]) in beam:
            children[parent].append(path[-1])
            in_label = np.logaddexp(in_label, beam[parent][0] if parent[-1:] == path[-1:] else totals[parent])
        new[path] = total + step[-1], in_label + step[path[-1] if path else -1]
    heap = [(total, path) for path, total in reversed(_ranked(new))]

    def floor() -> float:
        return heap[0][0] if len(heap) == width else -math.inf

    for path, total in ranked:
        check_time()
        if path not in totals or not total > floor():
            continue
        scores = total + step[:-1]
        if path:
            scores[path[-1]] = beam[path][0] + step[path[-1]]
        for label in sorted({*np.flatnonzero(scores > floor()).tolist(), *children[path]}):
            if (child := (*path, label)) in new:
                continue
            if not scores[label] > floor():
                totals.pop(child, None)
                continue
            if len(heap) == width:
                del new[heapq.heappop(heap)[1]]
            heapq.heappush(heap, (scores[label], child))
            new[child] = -math.inf, scores[label]
    return new


def _ranked(beam: Beam) -> list[tuple[Spelling, float]]:
    totals = np.logaddexp.reduce(list(beam.values()), axis=1).tolist()
    return sorted(zip(beam, totals, strict=True), key=lambda entry: -entry[1])


def _merged(labels: list[int], merge_repeated: bool) -> list[int]:
    return [label for label, _ in groupby(labels)] if merge_repeated else labels


def _dimensions(x: Spec, lengths: Spec) -> tuple[int, ...]:
    require(
        x.ndim == 3 and x.shape[0] and x.shape[2], f"the scores {x} must be [time, batch, class], with some of each"
    )
    require_integers(lengths, "sequence lengths", x.shape[1:2])
    return x.shape


def _sequences(scores: Array, lengths: Array) -> list[Array]:
    check_indices(lengths, len(scores) + 1, "sequence length")
    return [scores[:length, n] for n, length in enumerate(lengths)]
