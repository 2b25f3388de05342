"""Outputs lose nothing: neither the files that a command reads, nor finished rows, nor the characters of a text."""

import csv
import io
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from flatlite.predict.job import Job
from flatlite.tools.stopping import growing_output
from flatlite.tools.writing import CsvWriter

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs links, modes or signals")
FLATLITE = [sys.executable, "-m", "flatlite"]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def files(cli, echo):
    Path("m.bin").write_bytes(echo((1, 3)).read_bytes())
    os.mkdir("in")
    for name in "x.csv", "in/x.csv":
        Path(name).write_text("1,2,3\n")
    Path("labels.csv").write_text("a\nb\nc\n")
    Path("ops.py").write_text("import flatlite\nflatlite.custom_op('A')\n")
    Image.new("RGB", (1, 1)).save("p.png")
    Path("table.csv").write_text("file,label\np.png,0\n")


@pytest.mark.parametrize(
    "command",
    [
        "run m.bin x.csv -o x.csv",
        "run m.bin x=x.csv --stream -o in/../x.csv",
        "run m.bin in --each -o in/x.csv",
        "run m.bin in/*.csv --stream -o ./in/x.csv",
        "run m.bin [1,2,3] --labels labels.csv -o labels.csv",
        "run m.bin [1,2,3] --front-end x.csv -o x.csv",
        "run m.bin p.png --draw p.png",
        "run m.bin x.csv --labels p.png --mask p.png",
        "inspect m.bin --html m.bin",
        "inspect m.bin/inner --html m.bin",
        "inspect m.bin --ops ops.py --html ops.py",
        "eval m.bin in -o in/x.csv",
        "eval m.bin table.csv --confusion p.png",
    ],
)
def test_no_command_replaces_what_it_reads(cli, files, command):
    before = contents()
    assert "would write over" in cli(*command.split()).error
    assert contents() == before


@posix_only
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_to_an_input_is_that_input(cli, files, link):
    link("m.bin", "y.csv")
    assert "an input (m.bin)" in cli("run", "m.bin", "x.csv", "-o", "y.csv").error


def test_redirected_standard_input_is_an_input(files):
    with open("x.csv") as source:
        command = [*FLATLITE, "run", "m.bin", "-", "-o", "x.csv"]
        done = subprocess.run(command, stdin=source, capture_output=True, text=True, check=False)
    assert "an input (standard input)" in done.stderr


@posix_only
def test_a_replaced_file_keeps_its_permissions(cli, files):
    Path("y.csv").write_text("older")
    os.chmod("y.csv", 0o640)
    assert cli("run", "m.bin", "[1,2,3]", "-o", "y.csv").code == 0
    assert Path("y.csv").stat().st_mode & 0o777 == 0o640


def row_count(name):
    if name.endswith(".npy"):
        return len(np.load(name))
    if name.endswith(".npz"):
        with np.load(name) as arrays:
            return len(arrays["x"])
    return len(Path(name).read_text().splitlines()) - name.endswith(".csv")


@pytest.fixture
def interrupt(monkeypatch):
    """Makes the run with this number, counted from 0, raise KeyboardInterrupt."""

    def at(number):
        run, calls = Job.__call__, iter(range(number))

        def limited(*arguments):
            if next(calls, None) is None:
                raise KeyboardInterrupt
            return run(*arguments)

        monkeypatch.setattr(Job, "__call__", limited)

    return at


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".npy", ".npz"])
def test_a_bad_step_keeps_the_rows_before_it_and_any_older_file(cli, files, suffix):
    Path("in/y.csv").write_text("4,5,6\n")
    Path("in/z.csv").write_text("7,8\n")
    for name in "y", "y.partial", "y.partial-2":
        ended = cli("run", "m.bin", "in", "--stream", "-o", f"y{suffix}")
        assert ended.code == 1
        assert f"so far are in {name}{suffix}" in ended.err
        assert row_count(name + suffix) == 2


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".npy", ".npz"])
def test_ctrl_c_is_the_usual_end_of_a_stream(cli, files, interrupt, suffix):
    np.save("rows.npy", np.ones((5, 3), np.float32))
    Path(f"y{suffix}").write_text("older")
    interrupt(3)
    assert cli("run", "m.bin", "rows.npy", "--stream", "-o", f"y{suffix}").code == 130
    assert row_count(f"y{suffix}") == 3


@pytest.mark.parametrize("finished", [0, 3])
def test_an_interrupted_each_leaves_older_results(cli, files, interrupt, finished):
    np.save("rows.npy", np.ones((5, 3), np.float32))
    Path("y.csv").write_text("older")
    interrupt(finished)
    cli("run", "m.bin", "rows.npy", "--each", "-o", "y.csv")
    assert Path("y.csv").read_text() == "older"
    assert [row_count(str(path)) for path in Path().glob("*partial*")] == [3] * bool(finished)


@pytest.mark.parametrize("live", [[], ["--stream"]])
def test_an_interrupted_timeline_keeps_the_event_that_was_going_on(cli, echo, interrupt, live):
    soundfile = pytest.importorskip("soundfile")
    soundfile.write("a.wav", np.tile(np.linspace(0, 0.5, 100), 5), 100)
    interrupt(3)
    cli("run", echo((1, 100)), "a.wav", "--rate", 100, "--timeline", *live, "-o", "y.csv")
    (event,) = csv.DictReader(Path("y.csv").read_text().splitlines())
    assert (event["start"], event["end"]) == ("0.0", "3.0")


def test_half_a_record_is_not_kept(tmp_path):
    def write():
        with growing_output(str(tmp_path / "y.csv")) as growing:
            growing.file.write("whole\n")
            growing.end_record()
            growing.file.write("ha")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole\n"]


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_keeps_a_live_streams_rows(files, name):
    number = getattr(signal, name)
    command = [*FLATLITE, "run", "m.bin", "-", "--stream", "-o", "y.csv"]
    inherited = signal.signal(number, signal.SIG_DFL)  # the tests may have been started with it ignored
    with subprocess.Popen(command, stdin=subprocess.PIPE) as child:
        signal.signal(number, inherited)
        child.stdin.write(b"1,2,3\n" * 300)
        child.stdin.flush()
        while child.poll() is None and not any(row_count(str(draft)) > 200 for draft in Path().glob(".flatlite*")):
            time.sleep(0.05)
        child.send_signal(number)
        assert child.wait(60) == 128 + number
    assert row_count("y.csv") >= 200
    assert not list(Path().glob(".flatlite*"))


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *[(text, text) for text in ("9.41\u202fAM", "می\u200cخواهم", "a\xa0b\u3000c", "👩\u200d🔬", 'a\\b, "c"')],
        ("a\x1b[0m\n\u202e\udc80", r"a\x1b[0m\n\u202e\udc80"),
        ("\xa0=1;@a", "'\xa0=1;'@a"),
        ("\ufeff=1", "'\ufeff=1"),
    ],
)
def test_csv_keeps_text_but_for_controls_and_formulas(text, cell):
    file = io.StringIO()
    CsvWriter(file).write({text: text})
    assert list(csv.reader(io.StringIO(file.getvalue()))) == [[cell], [cell]]
