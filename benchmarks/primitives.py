"""The vector primitives beside NumPy, and how cost grows with size. Prints a Markdown table of ratios."""

import argparse
from collections.abc import Iterator

import numpy as np

import flatlite
from benchmarks import models
from benchmarks.report import print_header, print_row
from benchmarks.rivals import Call, made_up_feed, take_turns
from flatlite.ops import simd
from flatlite.tools.bench.timer import make_call
from tests.support.guides import run_guide

rng = np.random.default_rng(0)


def uniform(*shape: int) -> np.ndarray:
    return rng.uniform(-100, 100, shape).astype(np.float32)


def model_call(content: bytes, *ops: object) -> Call:
    interpreter = flatlite.Interpreter(model_content=content, ops=ops)
    return make_call(interpreter, None, made_up_feed(interpreter))


def pairs() -> Iterator[tuple[str, Call, Call]]:
    """What is compared, and the two calls whose times are divided."""
    total = uniform(3072)
    rows = [uniform(3072) for _ in range(64)]
    data = uniform(3072, 64)
    src = uniform(3072)
    long_a = uniform(10**6)
    long_b = uniform(10**6)
    yield (
        "NumPy / `batch_add_to`, 64 × 3072",
        lambda: simd.plain_batch_add_to(total, rows),
        lambda: simd.batch_add_to(total, rows),
    )
    yield "NumPy / `col_max`, 3072 × 64", lambda: data.max(axis=0), lambda: simd.col_max(data)
    yield (
        "NumPy / `decay_l1`, 3072",
        lambda: np.sign(src) * np.maximum(np.abs(src) - 0.23, 0),
        lambda: simd.decay_l1(src, 0.23),
    )
    yield "NumPy / `add_to`, 1,000,000", lambda: np.add(long_a, long_b, out=long_a), lambda: simd.add_to(long_a, long_b)
    guide = run_guide("custom-ops.md")
    yield (
        "The guide's model: its op in NumPy / as a native kernel",
        model_call(guide.model, guide.Envelope),
        model_call(guide.model, guide.FastEnvelope),
    )
    yield (
        "Batch of 1,000 / 100",
        model_call(models.dense(np.float32, batch=1000)),
        model_call(models.dense(np.float32, batch=100)),
    )
    yield (
        "200 ops / 20",
        model_call(models.dense(np.float32, batch=16, layers=200, width=32)),
        model_call(models.dense(np.float32, batch=16, layers=20, width=32)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each row")
    args = parser.parse_args()
    print_header("one thread", "Times compared", "Ratio")
    for name, first, second in pairs():
        times = take_turns({"first": first, "second": second}, args.seconds)
        print_row(name, f"{times['first'] / times['second']:.2f}")


if __name__ == "__main__":
    main()
