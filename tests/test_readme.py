from pathlib import Path

from tests.support.guides import run_guide

ROOT = Path(__file__).parents[1]


def test_the_python_example_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert run_guide(ROOT / "README.md").outputs["probabilities"].shape == (1, 10)
