import numpy as np
import pytest

from tests.support.tensorflow_oracle import assert_matches_tensorflow, for_each_op, noise


@pytest.mark.parametrize(
    ("equation", "shapes", "is_native"),
    [
        ("bihd,bjhd->bhij", [(2, 3, 2, 4), (2, 2, 2, 4)], True),
        ("...ij,...jk->...ki", [(2, 1, 2, 3), (3, 3, 2)], True),
        ("abc,cde->abde", [(2, 1, 3), (3, 2, 2)], True),
        ("ax,by->ba", [(2, 3), (3, 2)], True),
        ("a...b->b...", [(2, 2, 1, 3)], True),
        ("i,i->", [(3,), (3,)], True),
        (",ij->ji", [(), (2, 3)], True),
        ("ij,jk->ik", [(2, 0), (0, 3)], False),
        ("bii->b", [(2, 3, 3)], False),
        ("iij,jk->ki", [(2, 2, 3), (3, 2)], False),
        ("ij->iji", [(2, 3)], False),
    ],
)
def test_einsum(equation, shapes, is_native):
    backends = assert_matches_tensorflow("Einsum", [noise(*shape) for shape in shapes], equation=equation)
    assert backends == ["native"] or not is_native
    assert_matches_tensorflow("Einsum", [noise(*shape, dtype=np.int64) for shape in shapes], equation=equation)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.complex64])
@pytest.mark.parametrize("turns_a", [False, True])
def test_matrix_products(dtype, turns_a):
    a, b = (noise(*shape, dtype=dtype) for shape in ([(2, 1, 3, 2), (3, 3, 4)] if turns_a else [(2, 3), (2, 4, 3)]))
    single = a.reshape(-1, *a.shape[-2:])[0], b[0]
    for backends in (
        assert_matches_tensorflow("BatchMatMulV2", a, b, adj_x=turns_a, adj_y=not turns_a),
        assert_matches_tensorflow("MatMul", *single, transpose_a=turns_a, transpose_b=not turns_a),
    ):
        assert backends == ["native" if dtype == np.float32 else "numpy"]


@pytest.mark.parametrize("band", [(-1, 0), (1, -1), (0, 2), (3, 4)])
def test_band(band):
    assert assert_matches_tensorflow("MatrixBandPart", noise(2, 3, 4), *np.int64(band)) == ["native"]


@for_each_op(
    [
        ("BatchMatMul", [noise(2, 1, 3, dtype=np.float16), noise(2, 3, 2, dtype=np.float16)], {"tolerance": 4e-3}),
        (
            "BatchMatMulV3",
            [noise(2, 3, low=-128, high=128, dtype=np.int8), noise(3, 2, low=-128, high=128, dtype=np.int8)],
            {"Tout": np.int32},
        ),
        ("MatMul", [noise(2, 0), noise(0, 3)], {}),
        ("MatrixBandPart", [np.ones((3, 2), bool), np.int32(0), np.int32(0)], {}),
        ("MatrixBandPart", [noise(1, 1, dtype=np.float64), np.int32(0), np.int32(-1)], {}),
        ("MatrixBandPart", [noise(0, 2), np.int32(0), np.int32(0)], {}),
    ]
)
def test_other_forms(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, compiles=False, **attributes) is not None


@for_each_op(
    [
        ("MatMul", [noise(2, 3), noise(2, 3)], {}),
        ("MatMul", [noise(1, 2, 2), noise(2, 2)], {}),
        ("BatchMatMulV2", [noise(2, 2, 2, dtype=np.float64), noise(3, 2, 2, dtype=np.float64)], {}),
        ("Einsum", [[noise(2, 3), noise(1, 2)]], {"equation": "ij,jk->ik"}),
        ("Einsum", [[noise(2, 3)]], {"equation": "ijk->i"}),
        ("Einsum", [[noise(2, 3)]], {"equation": "...j->j"}),
        ("MatrixBandPart", [noise(2, 2), np.int32(3), np.int32(0)], {}),
    ]
)
def test_refusals(name, inputs, attributes):
    assert assert_matches_tensorflow(name, *inputs, compiles=False, **attributes) is None
