"""Restore damaged checkpoints, and report any error that is not flatlite's, or that leaves a variable changed.

Most of the damage is made under the checksums, or it would never reach the parsers.
"""

import argparse
import random
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np

from flatlite import FlatliteError, Limits, OpResolverType
from flatlite.schema.checkpoint import write_checkpoint
from flatlite.schema.wire.protobuf import Protobuf
from flatlite.schema.wire.protobuf_writer import bytes_field, varint
from flatlite.schema.wire.sorted_table import read_table, write_table
from tests.support.checkpoints import Checkpointed, assert_identical, blank, every_type
from tests.support.sorted_tables import block_of, snappy_packed, table_of

LIMITS = Limits(tensor_bytes=2**20, checkpoint_bytes=2**20)
NUMBERS = [0, 1, 2, 7, 19, 20, 127, 128, 255, 2**16, 2**31 - 1, 2**31, 2**32, 2**62, 2**63, 2**64 - 1, 2**70 - 1]
VARIABLES = every_type() | {"scalar": np.array(1.5, np.float32), "empty": np.zeros((2, 0), np.int32)}


def scrambled(content: bytes, chance: random.Random) -> bytes:
    """The bytes with a few of them changed, dropped, or replaced by a varint."""
    changed = bytearray(content)
    for _ in range(chance.choice([1, 1, 1, 2, 5])):
        at = chance.randrange(len(changed) + 1)
        flipped = bytes(byte ^ 1 << chance.randrange(8) for byte in changed[at : at + 1])
        number = varint(chance.choice(NUMBERS))
        changed[at : at + 1] = chance.choice([flipped, flipped, chance.randbytes(1), b"", number])
    return bytes(changed)


def with_changed_field(message: bytes, chance: random.Random) -> bytes:
    """A protobuf with one field damaged, at any depth. The lengths around that field stay right."""
    try:
        fields = list(Protobuf(message).fields())
    except FlatliteError:
        fields = []
    if not fields or chance.random() < 0.1:
        return chance.choice([scrambled(message, chance), varint(chance.choice(NUMBERS)), message * 2, b""])
    at = chance.randrange(len(fields))
    number, value = fields[at]
    changed = number, with_changed_field(value, chance)
    fields[at : at + 1] = chance.choice([[changed]] * 8 + [[], [fields[at], changed], [(chance.randrange(14), value)]])
    return b"".join(bytes_field(number, value) for number, value in fields)  # a number thus becomes a packed one


class Trial:
    """One model, into which damaged copies of one checkpoint are restored."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "damaged.ckpt"
        self._sound = b"".join(write_checkpoint({name.encode(): value for name, value in VARIABLES.items()}))
        self._entries = list(read_table(self._sound, LIMITS).items())
        self._first_values = blank(VARIABLES)
        resolver = OpResolverType.BUILTIN_REF
        self._model = Checkpointed(self._first_values, limits=LIMITS, experimental_op_resolver_type=resolver)

    def run(self, seed: int) -> str:
        """Whether this seed's file was "restored" or "refused". Any exception that leaves here is a bug."""
        chance = random.Random(seed)
        is_under_checksums = chance.random() < 0.85
        self._path.write_bytes(self._forged(chance) if is_under_checksums else self._corrupted(chance))
        try:
            self._model.restore(self._path)
        except FlatliteError as error:
            if error.__cause__ is not None:  # an op passed on another library's exception
                raise
            assert_identical(self._model.get(), self._first_values)
            return "refused"
        restored = self._model.get()
        self._model.interpreter.reset_all_variables()
        for name, value in VARIABLES.items():
            assert (restored[name].dtype, restored[name].shape) == (value.dtype, value.shape)
        if not is_under_checksums:
            assert_identical(restored, VARIABLES)
        return "restored"

    def _corrupted(self, chance: random.Random) -> bytes:
        """What a bad disk or a broken download gives."""
        at = chance.randrange(len(self._sound))
        head, tail = self._sound[:at], self._sound[at:]
        footer = self._sound[:-48] + scrambled(self._sound[-48:], chance)
        return chance.choice([scrambled(self._sound, chance), footer, head, tail, head + self._sound])

    def _forged(self, chance: random.Random) -> bytes:
        """A file whose checksums are right, with damage to a protobuf, a block, its compression or the index."""
        entries = list(self._entries)
        blocks = [block_of(entries[:5]), block_of(entries[5:])]
        at = chance.randrange(2)
        match chance.randrange(6):
            case 0:
                blocks[at] = scrambled(blocks[at], chance)
                return table_of(blocks)
            case 1:
                blocks = list(map(snappy_packed, blocks))
                blocks[at] = scrambled(blocks[at], chance)
                return table_of(blocks, compression=1)
            case 2:
                return table_of(blocks, change_index=lambda index: scrambled(index, chance))
        at = chance.choice([0, chance.randrange(len(entries))])
        key, value = entries[at]
        entries[at] = key, with_changed_field(value, chance)
        return b"".join(write_table(entries))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    outcomes = Counter[str]()
    warnings.simplefilter("error")
    end = time.monotonic() + arguments.seconds
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(Path(folder))
        for seed in count(arguments.first_seed):
            if time.monotonic() > end:
                break
            try:
                outcomes[trial.run(seed)] += 1
            except Exception:
                outcomes["failed"] += 1
                print(f"seed {seed}: {traceback.format_exc()}")
                trial = Trial(Path(folder))
    print(dict(outcomes))
    return int(outcomes["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
