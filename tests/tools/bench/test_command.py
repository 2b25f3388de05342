import re
from pathlib import Path

SLOW_SUB = """
import time
import flatlite

@flatlite.custom_op("SUB")
def slow(a, b):
    print("noise")
    time.sleep(0.01)
    return a - b
"""


def test_a_slow_op_is_timed_beside_litert(cli, difference):
    Path("slow.py").write_text(SLOW_SUB.replace('print("noise")', "pass"))
    found = cli(
        "bench", difference, "--ops", "slow.py", "--vs", "LiteRT", "--profile", "--seconds", 0.05, "--json"
    ).json
    ours, theirs = found["runtimes"]
    assert (ours["runtime"], theirs["runtime"]) == ("flatlite", "litert")
    assert (
        theirs["seconds"]["min"] < 0.01 <= ours["seconds"]["min"] <= ours["seconds"]["median"] <= ours["seconds"]["p99"]
    )
    assert ours["start_up_seconds"] > 0.01
    assert 2**23 < theirs["peak_memory_bytes"] < 2**30
    (timing,) = found["profile"]
    assert (timing["names"], timing["backend"]) == (["SUB"], "numpy")
    assert timing["seconds"] >= 0.01


def test_table_with_an_op_that_prints(cli, difference):
    Path("slow.py").write_text(SLOW_SUB)
    ended = cli("bench", difference, "[1,2]", "--ops", "slow.py", "--profile", "--seconds", 0.01)
    assert re.search(r"^flatlite +[\d.]+ ms", ended.out, re.M)
    assert re.search(r"^0 +SUB +numpy +[\d.]+ ms +100.0%", ended.out, re.M)
    assert "b: made up" in ended.err


def test_a_rival_that_cannot_run_the_model(cli, custom):
    error = cli("bench", custom, "--ops", "ops.py", "--vs", "litert", "--seconds", 0.01).error
    assert "litert could not run the model" in error
    assert "Atan" in error
