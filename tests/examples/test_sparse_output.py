import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

EXAMPLE = Path(__file__).parents[2] / "examples" / "sparse_output.py"


def test_the_candidates_scores_equal_the_full_layer_in_both_forms(tmp_path):
    text = subprocess.check_output([sys.executable, EXAMPLE, "kept"], cwd=tmp_path, text=True)

    def figures(label):
        """A row for the float form, and one for the hybrid."""
        return np.float64([line.replace(",", "").split() for line in re.findall(rf"(?m)^  {label} (.+)", text)])

    exact, scores = figures("NumPy, in float"), figures("Python")
    assert_allclose([figures("command line"), figures("full layer")], [scores] * 2, atol=2e-5)
    assert_allclose(scores[0], exact[0], atol=2e-5)
    assert 1e-4 < np.abs(scores[1] - exact[1]).max() < 0.05
    assert (np.diff(scores) <= 0).all()
    assert figures("multiply-adds").tolist() == [[5120, 25_600_000, 5000]] * 2
    assert figures("weight bytes read")[:, 0].tolist() == [20480, 5120]
    assert figures("nanoseconds").shape == (2, 3)
    assert len(list((tmp_path / "kept").glob("*.tflite"))) == 4
