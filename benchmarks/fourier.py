"""RFFT2D and AudioSpectrogram beside LiteRT's, for many frames and for one. Prints a Markdown table."""

import argparse
from collections.abc import Iterator

import numpy as np

import flatlite
from benchmarks.one_op import times_and_lead
from benchmarks.report import print_header, print_row


def rfft2d(batch: int, height: int, width: int) -> bytes:
    b = flatlite.ModelBuilder()
    x = b.input("x", (batch, height, width))
    b.output(b.op("RFFT2D", [x, np.array([height, width], np.int32)]))
    return b.build()


def spectrogram(frames: int, window_size: int, stride: int) -> bytes:
    b = flatlite.ModelBuilder()
    audio = b.input("audio", ((frames - 1) * stride + window_size, 1))
    b.output(b.custom("AudioSpectrogram", [audio], window_size=window_size, stride=stride, magnitude_squared=True))
    return b.build()


def transforms() -> Iterator[tuple[str, bytes]]:
    yield "`RFFT2D`, 500 frames of 2,048 points", rfft2d(500, 1, 2048)
    yield "`RFFT2D`, 100 frames of 512 points", rfft2d(100, 1, 512)
    yield "`RFFT2D`, one frame of 512 points", rfft2d(1, 1, 512)
    yield "`RFFT2D`, a plane of 128 × 128", rfft2d(1, 128, 128)
    yield "`AudioSpectrogram`, 49 windows of 480 samples", spectrogram(49, 480, 320)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="for each row")
    args = parser.parse_args()
    print_header("one thread, µs", "Transform", "flatlite", "LiteRT", "Lead")
    for name, content in transforms():
        print_row(name, *times_and_lead(content, args.seconds))


if __name__ == "__main__":
    main()
