"""How near each model comes to one core's peak rate of multiply-adds. Prints a Markdown table."""

import argparse
import tempfile
from pathlib import Path

import flatlite
from benchmarks import models
from benchmarks.report import print_header, print_row
from benchmarks.rivals import made_up_feed


def share_of_peak(path: Path, runs: int) -> float:
    """The mean of the ops' shares, as `flatlite bench --profile` shows them, weighted by the ops' times."""
    interpreter = flatlite.Interpreter(path, num_threads=1)
    interpreter.run(*made_up_feed(interpreter).values())
    timings = interpreter.profile(runs)
    seconds_at_peak = sum(timing.seconds * (timing.share_of_peak or 0) for timing in timings)
    return seconds_at_peak / sum(timing.seconds for timing in timings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help=".tflite files; without any, a few are built")
    parser.add_argument("--runs", type=int, default=200, help="of each model")
    args = parser.parse_args()
    print_header("one thread", "Model", "Share of peak")
    with tempfile.TemporaryDirectory() as folder:
        for path in args.models or models.write_all(Path(folder)):
            print_row(path.stem, f"{share_of_peak(path, args.runs):.0%}")


if __name__ == "__main__":
    main()
