import numpy as np

from tests.support.guides import run_guide


def test_the_native_form_stays_in_one_call_and_follows_the_numpy_form():
    guide = run_guide("custom-ops.md")
    for _ in range(3):
        (slow,), (fast,) = (interpreter.run(guide.x).values() for interpreter in (guide.slow, guide.fast))
        np.testing.assert_allclose(fast, slow, atol=1e-6)
    assert len(guide.fast._main.program.steps) == 1
