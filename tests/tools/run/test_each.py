import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


def records(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture
def pictures(cli):
    os.makedirs("in [1]/more")
    for name, grey in (("b.png", 2), ("a.png", 1), ("more/c.png", 3), (".hidden.png", 4)):
        Image.new("L", (4, 4), grey).save(f"in [1]/{name}")
    return [os.path.join("in [1]", *name) for name in (["a.png"], ["b.png"], ["more", "c.png"])]


def test_a_folder_a_glob_or_a_list_of_files(cli, echo, pictures):
    model = echo((1, 1, 1, 1), np.uint8)
    expected = "input,x\n" + "".join(f"{path},{grey}\n" for grey, path in enumerate(pictures, 1))
    for inputs in (["in [1]"], ["x=in [1]"], ["*/**/*.png"], pictures):
        assert cli("run", model, *inputs, "--each") == (0, expected, "x: resized 4x4 to 1x1\n")
    assert cli("run", model, pictures[0], "--each").out == f"input,x\n{pictures[0]},1\n"
    assert "no files" in cli("run", model, "*.gif", "--each").error


def test_a_bad_file_is_reported_and_the_rest_go_on(cli, echo, pictures):
    Path(pictures[1]).write_text("not a picture")
    ended = cli("run", echo((1, 1, 1, 1), np.uint8), "in [1]", "--each", "-o", "out.jsonl")
    first, bad, last = records(Path("out.jsonl").read_text())
    assert (first["outputs"], last["outputs"]) == ({"x": [[[[1]]]]}, {"x": [[[[3]]]]})
    assert "not a picture" in bad["error"]
    assert ended.code == 3
    assert f"error: {pictures[1]}: it is not a picture" in ended.err


def test_nothing_is_written_if_every_input_fails(cli, echo, pictures):
    model = echo((1, 5))
    before = sorted(os.listdir())
    assert cli("run", model, "in [1]", "--each", "-o", "out.csv").code == 1
    assert sorted(os.listdir()) == before


def test_rows(cli, difference):
    np.save("a.npy", np.float32([[5, 7], [6, 9], [0, 0]]))
    assert (
        cli("run", difference, "a.npy", "[1,2]", "--each").out == "input,y[0],y[1]\n0,4.0,5.0\n1,5.0,7.0\n2,-1.0,-2.0\n"
    )
    both = records(cli("run", difference, "a.npy", "[[5,7],[6,9],[0,1]]", "--each", "--json").out)
    assert [record["outputs"]["y"] for record in both] == [[[0, 0]], [[0, 0]], [[0, -1]]]
    assert "same number of rows" in cli("run", difference, "a.npy", "[[1,2],[3,4]]", "--each").error


def test_state_does_not_pass_between_items(cli, custom):
    first, second = records(cli("run", custom, "[[1,2,3,4],[1,2,3,4]]", "--ops", "ops.py", "--each", "--json").out)
    assert first["outputs"] == second["outputs"]


@pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")
@pytest.mark.slow
def test_ray_gives_the_same_results(cli, custom, tmp_path):
    os.mkdir("in")
    for number in range(40):
        np.save(f"in/{number}.npy", np.full((1, 3 if number == 7 else 4), number, np.float32))
    arguments = ["run", str(custom), "--ops", "ops.py", "--json", "--each"]
    here = cli(*arguments, "in")
    command = [sys.executable, "-m", "flatlite", *arguments, "--ray", "in"]
    on_ray = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HOME": str(tmp_path)})
    assert (on_ray.returncode, on_ray.stdout) == (3, here.out), on_ray.stderr
    assert len(records(here.out)) == 40
