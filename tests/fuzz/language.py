"""Generate text from damaged copies of small .litertlm and .task files, and report any error that is not flatlite's.

The damage is aimed at the header and at all that is not a model: mutate.py covers those.
"""

import argparse
import io
import random
import sys
import tempfile
import traceback
import warnings
import zipfile
import zlib
from collections import Counter
from pathlib import Path

from flatlite import FlatliteError, Limits
from flatlite.generation import TextGenerator
from flatlite.schema.containers.unwrap import is_model, members


def scrambled(content: bytes, chance: random.Random) -> bytes:
    changed = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(min(len(changed), chance.choice([600, len(changed)])))
        changed[at] = chance.choice([0, 1, 127, 255, chance.choice(content), changed[at] ^ 1, chance.randrange(256)])
    return bytes(changed)


def damaged(data: bytes, chance: random.Random) -> bytes:
    """A member is damaged under its checksum, or it would seldom be read."""
    parts = {name: bytes(read()) for name, _, read in members(memoryview(data), Limits())}
    name = chance.choice(["", *(name for name, part in parts.items() if part and not is_model(part))])
    if not name:
        return scrambled(data[:600], chance) + data[600:]
    part = parts[name]
    if data.startswith(b"LITERTLM"):  # whose sections are followed by padding
        new = (
            part[:8] + zlib.compress(scrambled(zlib.decompress(part[8:]), chance), 9)
            if name == "hf_tokenizer"
            else scrambled(part, chance)
        )
        at = data.index(part)
        return data[:at] + new + data[at + len(new) :]
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for member, content in (parts | {name: scrambled(part, chance)}).items():
            archive.writestr(member, content)
    return file.getvalue()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=100)
    arguments, outcomes = parser.parse_args(), Counter[str]()
    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as folder:
        for path in arguments.files:
            for seed in range(arguments.count):
                (copy := Path(folder, path.name)).write_bytes(damaged(path.read_bytes(), random.Random(seed)))
                try:
                    TextGenerator(copy).generate("the dog", max_tokens=4, seed=seed, raw=seed % 4 > 0)
                    outcomes["replied"] += 1
                except FlatliteError:
                    outcomes["refused"] += 1
                except Exception:
                    outcomes["failed"] += 1
                    print(f"{path}, seed {seed}: {traceback.format_exc()}")
    print(dict(outcomes))
    return int(outcomes["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
