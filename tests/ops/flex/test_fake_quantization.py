import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, for_each_op, noise

X, GRADIENT = noise(8, 3), noise(8, 3, seed=1)


@pytest.mark.parametrize("options", [{}, {"num_bits": 3, "narrow_range": True}])
@pytest.mark.parametrize(
    ("form", "bounds"),
    [
        ("Args", []),
        ("Vars", [-1.1, 0.7]),
        ("Vars", [0.5, 1.5]),
        ("Vars", [0, 0]),
        ("VarsPerChannel", [[-1, 0, -1.5], [1.3, 0, -0.5]]),
    ],
)
def test_rounding_and_its_gradients(form, bounds, options):
    name, options = (
        f"FakeQuantWithMinMax{form}",
        options | ({"min": -0.6, "max": 1.0} if options and not bounds else {}),
    )
    assert_matches_tensorflow(name, X, *np.float32(bounds), **options)
    assert_matches_tensorflow(f"{name}Gradient", GRADIENT, X, *np.float32(bounds), **options)


@for_each_op(
    [
        ("FakeQuantWithMinMaxArgs", [X], {"num_bits": 17}),
        ("FakeQuantWithMinMaxArgs", [X], {"min": 1.0, "max": 1.0}),
        ("FakeQuantWithMinMaxVarsPerChannel", [X, noise(2), noise(2)], {}),
    ]
)
def test_refusals(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, **attributes) is None
