"""The vector primitives beside NumPy, and how cost grows with size. Prints a Markdown table of ratios."""

from collections.abc import Callable, Iterator

import numpy as np

import flatlite
from benchmarks import models
from benchmarks.race import interpreter_call, made_up_input
from benchmarks.timing import machine, take_turns
from flatlite.ops import simd
from tests.support.guides import run_guide

Call = Callable[[], object]
rng = np.random.default_rng(0)


def uniform(*shape: int) -> np.ndarray:
    return rng.uniform(-100, 100, shape).astype(np.float32)


def model_call(content: bytes, *ops: object) -> Call:
    interpreter = flatlite.Interpreter(model_content=content, ops=ops)
    return interpreter_call(interpreter, [made_up_input(detail) for detail in interpreter.get_input_details()])


def sparse_output(rows: int) -> Call:
    b = flatlite.ModelBuilder()
    inputs = [b.input("x", (8, 128)), b.input("lookup", (1,), np.int32), uniform(rows, 128), uniform(rows)]
    b.output(b.custom("SPARSE_OUTPUT_FULLY_CONNECTED", inputs, b.tensor((8,))))
    return model_call(b.build())


def pairs() -> Iterator[tuple[str, Call, Call]]:
    """What is compared, and the two calls whose times are divided."""
    a, rows, data = uniform(3072), [uniform(3072) for _ in range(64)], uniform(3072, 64)
    src, long_a, long_b = uniform(3072), uniform(10**6), uniform(10**6)
    yield (
        "NumPy / `batch_add_to`, 64 × 3072",
        lambda: simd.plain_batch_add_to(a, rows),
        lambda: simd.batch_add_to(a, rows),
    )
    yield "NumPy / `col_max`, 3072 × 64", lambda: data.max(axis=0), lambda: simd.col_max(data)
    yield (
        "NumPy / `decay_l1`, 3072",
        lambda: np.sign(src) * np.maximum(np.abs(src) - 0.23, 0),
        lambda: simd.decay_l1(src, 0.23),
    )
    yield "NumPy / `add_to`, 1,000,000", lambda: np.add(long_a, long_b, out=long_a), lambda: simd.add_to(long_a, long_b)
    yield "SPARSE_OUTPUT_FULLY_CONNECTED, 100,000 rows / 100", sparse_output(100_000), sparse_output(100)
    guide = run_guide("custom-ops.md")
    slow, fast = (model_call(guide.model, op) for op in (guide.Envelope, guide.FastEnvelope))
    yield "The guide's model: its op in NumPy / as a native kernel", slow, fast
    for name, sizes in ("Batch of 1,000 / 100", [(1000, 6), (100, 6)]), ("200 ops / 20", [(16, 200, 32), (16, 20, 32)]):
        large, small = (model_call(models.dense(np.float32, *size)) for size in sizes)
        yield name, large, small


def main() -> None:
    print(f"{machine()}\n\n| Times compared | Ratio |\n| --- | ---: |")
    for name, first, second in pairs():
        times = take_turns({"first": first, "second": second}, seconds=1)
        print(f"| {name} | {times['first'] / times['second']:.2f} |", flush=True)


if __name__ == "__main__":
    main()
