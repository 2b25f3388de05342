import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.moving import Fed, assert_refused, check, indices, ints, one_of, shapes, tensors, zeros

TYPES = "float32 int8 uint8 int32 int64"


@given(shapes(4, 4, longest=3), st.integers(1, 3), st.data())
def test_depth_and_space(shape, block, data):
    deep = data.draw(tensors(np.multiply(shape, (1, 1, 1, block**2)), TYPES))
    check("DEPTH_TO_SPACE", [Fed(deep)], [deep.dtype], block_size=block)
    wide = data.draw(tensors(np.multiply(shape, (1, block, block, 1)), TYPES))
    check("SPACE_TO_DEPTH", [Fed(wide)], [wide.dtype], block_size=block)


@given(shapes(3, 4, shortest=3), one_of(f"{TYPES} int16"), st.integers(1, 2), st.data())
def test_batch_and_space(shape, dtype, margin, data):
    rank = len(shape) - 2
    block = data.draw(indices(rank, 1, 4))
    amounts = data.draw(indices((rank, 2), 0, margin))
    coding = {"scale": 0.5, "zero_point": 9} if dtype in ("int8", "uint8") else {}
    out = [{"dtype": dtype, **coding}]
    batched = data.draw(tensors((shape[0] * block.prod(), *shape[1:]), dtype))
    check("BATCH_TO_SPACE_ND", [Fed(batched, coding), block, amounts], out)
    spread = data.draw(tensors((shape[0], *(shape[1:-1] * block - amounts.sum(1)), shape[-1]), dtype))
    check("SPACE_TO_BATCH_ND", [Fed(spread, coding), block, amounts], out)


@pytest.mark.parametrize(
    ("problem", "op", "inputs", "options"),
    [
        ("positive", "DEPTH_TO_SPACE", [zeros(1, 1, 1, 4)], {"block_size": 0}),
        ("blocks of 2", "DEPTH_TO_SPACE", [zeros(1, 1, 1, 6)], {"block_size": 2}),
        ("no multiple", "SPACE_TO_DEPTH", [zeros(1, 2, 3, 1)], {"block_size": 2}),
        ("no multiple", "SPACE_TO_BATCH_ND", [zeros(1, 2, 1), ints(2), ints([1, 0])], {}),
        ("positive", "BATCH_TO_SPACE_ND", [zeros(2, 2, 1), ints(0), ints([0, 0])], {}),
        ("larger than", "BATCH_TO_SPACE_ND", [zeros(2, 2, 1), ints(2), ints([3, 2])], {}),
    ],
)
def test_refusals(problem, op, inputs, options):
    assert_refused(problem, op, inputs, **options)
