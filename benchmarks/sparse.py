"""A 1 × 1 convolution with ever more zeros among its weights, beside LiteRT's. Prints a Markdown table."""

import argparse

import numpy as np

import flatlite
from benchmarks.one_op import times_and_lead
from benchmarks.report import print_header, print_row

SIDE = 14
DEPTH = 672
CHANNELS = 112
ZERO_SHARES = 0, 0.6, 0.75, 0.9


def pruned_layer(zero_share: float) -> bytes:
    """A model whose zeros lie at random, in weights that are stored dense."""
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((CHANNELS, 1, 1, DEPTH), np.float32)
    weights[rng.random(weights.shape) < zero_share] = 0
    b = flatlite.ModelBuilder()
    x = b.input("x", (1, SIDE, SIDE, DEPTH))
    b.output(b.op("CONV_2D", [x, weights, np.zeros(CHANNELS, np.float32)], padding="SAME", stride_h=1, stride_w=1))
    return b.build()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="for each row")
    args = parser.parse_args()
    print_header("one thread, µs", "Zeros", "flatlite", "LiteRT", "Lead")
    for zero_share in ZERO_SHARES:
        print_row(f"{zero_share:.0%}", *times_and_lead(pruned_layer(zero_share), args.seconds))


if __name__ == "__main__":
    main()
