"""Run the SentencePiece ops on damaged copies of their protobufs and configs.

    python -m tests.fuzz.tokenizer_ops [--count N] [--seed N]

An op must run, or refuse in its own words. A crash in the library ends the process, with a traceback.
"""

import argparse
import faulthandler
import random
import sys
from collections.abc import Callable, Iterator

import numpy as np

from flatlite import FlatliteError, Interpreter, Limits, ModelBuilder, OpResolverType
from tests.support.text_tokenizers import TEXTS, TRAINING, configs, proto

NO = np.array(False)
SETTINGS = np.int32(0), np.float32(1), NO, NO, NO


def proto_model(content: bytes) -> bytes:
    """A model that tokenises with a protobuf, and detokenises again."""
    builder = ModelBuilder()
    x = builder.input("x", TEXTS.shape, object)
    handle = builder.custom("SentencepieceOp", [], builder.tensor((), "RESOURCE"), model=content)
    ragged = [builder.tensor((), np.int32), builder.tensor((), np.int64)]
    offsets = [builder.tensor((), np.int64, name=name) for name in ("starts", "ends")]
    builder.custom("SentencepieceTokenizeWithOffsetsOp", [handle, x, *SETTINGS], ragged + offsets)
    text = builder.custom("SentencepieceDetokenizeOp", [handle, *ragged, NO, NO, NO], builder.tensor((), object))
    pieces = builder.custom("SentencepieceIdToStringOp", [handle, ragged[0]], builder.tensor((), object, name="pieces"))
    builder.output(text, pieces, *offsets)
    return builder.build()


def config_model(encoder: bytes, decoder: bytes) -> bytes:
    """A model that tokenises with one config, and detokenises with another."""
    builder = ModelBuilder()
    x = builder.input("x", TEXTS.shape, object)
    ragged = [builder.tensor((), np.int32), builder.tensor((), np.int32)]
    builder.custom("TFSentencepieceTokenizeOp", [np.frombuffer(encoder, np.uint8), x, *SETTINGS], ragged)
    inputs = [np.frombuffer(decoder, np.uint8), *ragged]
    builder.output(builder.custom("TFSentencepieceDetokenizeOp", inputs, builder.tensor((), object)))
    return builder.build()


def run(model: bytes) -> list[np.ndarray]:
    plain = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(
        model_content=model, experimental_op_resolver_type=plain, limits=Limits(tensor_bytes=2**24)
    )
    return list(interpreter.run(TEXTS).values())


def damaged(content: bytes, draw: random.Random) -> bytes:
    """A copy with a few bytes changed, and now and then cut short. Headers are at the ends, so those get more."""
    copy = bytearray(content)
    for _ in range(draw.choice([1, 1, 2, 8])):
        position = draw.choice([draw.randrange(len(copy)), draw.randrange(len(copy)), draw.randrange(-96, 96)])
        copy[position] = draw.choice([0, 0x80, 0xFF, draw.randrange(256), copy[position] ^ 1 << draw.randrange(8)])
    if draw.random() < 0.05:
        del copy[draw.randrange(1, len(copy)) :]
    return bytes(copy)


def with_damaged_proto(draw: random.Random) -> bytes:
    return proto_model(damaged(proto(draw.choice(list(TRAINING))), draw))


def with_damaged_encoder(draw: random.Random) -> bytes:
    encoder, decoder, _ = configs()
    return config_model(damaged(encoder.tobytes(), draw), decoder.tobytes())


def with_damaged_decoder(draw: random.Random) -> bytes:
    encoder, decoder, _ = configs()
    return config_model(encoder.tobytes(), damaged(decoder.tobytes(), draw))


MAKERS = with_damaged_proto, with_damaged_encoder, with_damaged_decoder


def leaks(make: Callable[[random.Random], bytes], seeds: range) -> Iterator[str]:
    """The errors that are not an op's own words."""
    for seed in seeds:
        try:
            run(make(random.Random(seed)))
        except FlatliteError as error:
            if error.__cause__:
                yield f"{make.__name__}, seed {seed}: {error}"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    faulthandler.enable()
    has_leaked = False
    for make in MAKERS:
        for leak in leaks(make, range(arguments.seed, arguments.seed + arguments.count)):
            print(leak, flush=True)
            has_leaked = True
    return has_leaked


if __name__ == "__main__":
    sys.exit(main())
