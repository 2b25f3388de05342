"""The SentencePiece ops on models that are damaged or hostile, and on other bad input."""

import struct
import sys

import numpy as np
import pytest

from flatlite import Interpreter, LimitError, Limits, ModelBuilder, ModelError, OpError
from tests.fuzz import mismatch
from tests.fuzz.tokenizer_ops import MAKERS, SETTINGS, config_model, leaks, proto_model, run
from tests.support.tensorflow_oracle import strings
from tests.support.text_tokenizers import TEXTS, configs, proto

VALUE = 1 << 31


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def piece(text, score=0.0, kind=1):
    return field(1, field(1, text) + b"\x15" + struct.pack("<f", score) + bytes([0x18, kind]))


def chain(length, value=0):
    """A trie of the keys a, aa, and so on. The node at each depth has its base at the start of that block."""
    units = np.full(256 * (length + 2), VALUE | value, np.uint32)
    units[0] = 256 << 10
    for depth in range(1, length + 1):
        index = 256 * depth + ord("a")
        units[index] = (index ^ 256 * (depth + 1)) << 10 | 1 << 8 | ord("a")
    return units


def changed(units, index, unit):
    units[index] = unit
    return units


def rules(units, replacements=b"b\0", number=3):
    """A NormalizerSpec. After a model, it replaces that model's rules."""
    return field(number, field(2, struct.pack("<I", units.nbytes) + units.astype("<u4").tobytes() + replacements))


HOSTILE = {
    "points outside itself": rules(changed(chain(1), 0, 4096 << 10)),
    "outside itself": rules(changed(chain(1), 256 + ord("a"), 4096 << 10 | ord("a")), number=5),
    "has a cycle": rules(changed(chain(1), 256 + ord("a"), ord("a") << 10 | ord("a"))),
    "whole number of blocks": rules(chain(1)[:-1]),
    "points past the replacements": rules(chain(1, value=2)),
    "past the replacements": rules(chain(1), b"no end"),
    "cut short": field(3, field(2, b"\xfc\xff\0\0")),
    "more than 32 rules": rules(chain(33)),
    "more than 64 user-defined": b"".join(piece(b"#" * length, kind=4) for length in range(1, 66)),
    "over 2048 bytes": piece(b"#" * 100_000),
    "has a zero byte": piece(b"#\0#"),
    "not a finite number": piece(b"#", np.nan),
    "number is too large": rules(chain(33), number=2**29 + 3),
    "library says": piece(b"<unk>", kind=2),
}


@pytest.mark.parametrize("refusal", HOSTILE)
def test_a_hostile_proto_is_refused(refusal):
    with pytest.raises(ModelError, match=f"SentencepieceOp.*is damaged.*{refusal}"):
        run(proto_model(proto() + HOSTILE[refusal]))


def test_rules_at_the_limit_are_taken():
    text, *_ = run(proto_model(proto() + rules(chain(32))))
    assert b"lbzy" in text[3]


@pytest.mark.parametrize("make", MAKERS)
def test_random_damage_gets_our_own_error(make):
    assert list(leaks(make, range(100))) == []


@pytest.mark.slow
def test_other_types_and_shapes_get_our_own_error():
    encoder, decoder, _ = configs()
    assert list(mismatch.leaks([proto_model(proto()), config_model(encoder.tobytes(), decoder.tobytes())])) == []


def test_the_config_of_the_other_direction_is_refused():
    _, decoder, _ = configs()
    with pytest.raises(ModelError, match="is damaged"):
        run(config_model(decoder.tobytes(), decoder.tobytes()))


def test_a_rule_cannot_outgrow_the_limits():
    model = proto_model(proto() + rules(chain(1), b"b" * 100_000 + b"\0"))
    with pytest.raises(LimitError, match="its text"):
        Interpreter(model_content=model, limits=Limits(tensor_bytes=2**22)).run(TEXTS)


def test_without_the_library_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    with pytest.raises(OpError, match=r"pip install '\.\[text\]'"):
        run(proto_model(proto()))
    encoder, decoder, _ = configs()
    (text,) = run(config_model(encoder.tobytes(), decoder.tobytes()))
    assert text[0] == b"the quick brown fox"


@pytest.mark.parametrize("is_made_up", [False, True])
def test_a_handle_may_be_an_int32_as_early_converters_wrote_it(is_made_up):
    builder = ModelBuilder()
    handle = builder.custom("SentencepieceOp", [], builder.tensor((), np.int32), model=proto())
    ragged = [builder.tensor((), object, name="pieces"), builder.tensor((), np.int64, name="splits")]
    inputs = [np.int32(7) if is_made_up else handle, builder.input("x", [1], object), *SETTINGS]
    builder.custom("SentencepieceTokenizeOp", inputs, ragged)
    builder.output(*ragged)
    interpreter = Interpreter(model_content=builder.build())
    if is_made_up:
        with pytest.raises(OpError, match="not the handle"):
            interpreter.run(strings("fox"))
    else:
        assert b"".join(interpreter.run(strings("fox"))["pieces"]).decode() == "▁fox"
