from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from flatlite import ModelError
from flatlite.schema.wire.node_def import read_attributes
from tests.support.tensorflow_oracle import flex_options

# As TensorFlow 2.18 serialises a NodeDef with the attributes of the test below.
NODE_DEF = bytes.fromhex(
    "0a016e12024f702a070a0154120230022a0b0a03616e7912043a0218012a070a0162120228002a160a06666c6f617473120c0a0a22080000"
    "803e000000402a0a0a01661205250000003f2a170a04696e7473120f0a0d1a0b01d4fdffffffffffffff012a100a0169120b18fdffffffff"
    "ffffffff012a0a0a046e6f6e6512020a002a140a06736861706573120a0a083a003a04120208042a1e0a05736861706512153a1312020802"
    "120b08ffffffffffffffffff0112002a0b0a01731206120453414d452a0f0a05747970657312060a043202070b"
)


def test_each_kind_of_attribute():
    assert read_attributes(flex_options("Op", NODE_DEF)) == {
        "s": "SAME", "i": -3, "f": 0.5, "b": False, "T": "FLOAT64", "shape": (2, -1, 0), "any": None,
        "ints": (1, -300), "floats": (0.25, 2.0), "types": ("STRING", "DT_11"), "shapes": ((), (4,)), "none": (),
    }  # fmt: skip


@settings(max_examples=50)
@given(st.integers(0, len(NODE_DEF)), st.binary(max_size=3), st.integers(0, 3))
def test_damage_gives_attributes_or_our_error(place, new, cut):
    with suppress(ModelError):
        assert isinstance(read_attributes(flex_options("Op", NODE_DEF[:place] + new + NODE_DEF[place + cut :])), dict)
