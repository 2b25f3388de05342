import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.moving import COMMON, Fed, assert_refused, check, indices, ints, one_of, shapes, tensors, zeros


@given(tensors(shapes(1, 5), f"{COMMON} bool float16"), one_of("zero constant fed"), st.integers(0, 100), st.data())
def test_pad(x, source, zero_point, data):
    coding = {"scale": 0.5, "zero_point": zero_point} if x.dtype in ("int8", "uint8") and source != "constant" else {}
    amounts = data.draw(indices((x.ndim, 2), 0, 3, "int8 int16 int32 int64"))
    fill = data.draw(tensors((), x.dtype))
    third = {"zero": [], "constant": [fill], "fed": [Fed(fill, coding)]}[source]
    check("PADV2" if third else "PAD", [Fed(x, coding), amounts, *third], [{"dtype": x.dtype, **coding}])


@given(tensors(shapes(1)), one_of("REFLECT SYMMETRIC"), st.data())
def test_mirror_pad(x, mode, data):
    limits = np.array(x.shape)[:, None] + (mode == "SYMMETRIC")
    check("MIRROR_PAD", [Fed(x), data.draw(indices((x.ndim, 2), 0, limits, "int32 int64"))], [x.dtype], mode=mode)


def test_padding_an_empty_tensor():
    check("PADV2", [zeros(0, 2), ints([1, 1], [0, 1]), np.float32(3)], ["float32"])


@pytest.mark.parametrize(
    ("problem", "op", "inputs"),
    [
        ("negative", "PAD", [zeros(2), ints([-1, 0])]),
        ("must have shape", "PAD", [zeros(2, 2), ints([1, 0])]),
        ("one value", "PADV2", [zeros(2), ints([1, 0]), zeros(2)]),
        ("same type", "PADV2", [zeros(2), ints([1, 0]), np.int32(1)]),
        ("at most 1", "MIRROR_PAD", [zeros(2), ints([2, 0])]),
    ],
)
def test_refusals(problem, op, inputs):
    assert_refused(problem, op, inputs)
