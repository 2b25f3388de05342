"""Seeded damage to a model file, and what a damaged model must survive."""

import random
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

import flatlite
from flatlite.schema.wire.layout import MODEL

SMALL_BUFFER = 128  # bytes; these hold shapes, axes and paddings, not weights
INTEGERS = [0, 1, -1, 2, 3, 7, 64, 127, 128, 255, 256, 1000, 2**15, 2**16, 2**20, 2**24, 2**28, 2**31 - 1, -(2**31)]
FLOATS = [0.0, -1.0, 1.0, 1e-45, 1e-20, 1e-6, 1e6, 1e20, 3e38, np.inf, -np.inf, np.nan]
BRITTLE = {  # the reader refuses nearly any change to these, or nothing reads them
    "Model.version", "Operator.opcode_index", "Operator.outputs", "SubGraph.inputs", "SubGraph.outputs",
    "OperatorCode.version", "Tensor.has_rank", "Metadata.buffer",
}  # fmt: skip

Place = tuple[int, str]  # an offset in the file, and the `struct` format of what lies there


class Damager:
    """Damages copies of one sound model. Each field of the schema is as likely a target as any other."""

    def __init__(self, model: bytes) -> None:
        self._model = model
        values: dict[str, list[Place]] = defaultdict(list)
        self._links: list[Place] = []  # offsets, lengths and vtables
        for field, place in self._table("Model", self._read("I", 0)):
            (values[field] if field else self._links).append(place)
        self._values = list(values.values())
        self._gentle = [places for field, places in values.items() if field not in BRITTLE]

    def damaged(self, seed: int | str, gently: bool = False) -> bytes:
        """Gentle damage only changes the values of fields, so more of it gets past the reader."""
        rng, data = random.Random(seed), bytearray(self._model)
        for _ in range(rng.choice([1, 1, 2] if gently else [1, 1, 1, 2, 3, 8])):
            kind = rng.random() * (0.6 if gently else 1)
            places = rng.choice(self._gentle if gently else self._values) if kind < 0.6 else self._links
            at, format = rng.choice(places)
            if kind < 0.1:
                other, size = rng.choice(places)[0], struct.calcsize(format)
                data[at : at + size] = self._model[other : other + size]
            elif kind < 0.75:
                _change(data, at, format, rng)
            else:
                at = at + rng.randrange(16) if kind < 0.95 else rng.randrange(len(data))
                data[at % len(data)] ^= rng.choice([1 << rng.randrange(8), rng.randrange(1, 256)])
        return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.02 else data)

    def _read(self, format: str, at: int) -> Any:
        return struct.unpack_from(f"<{format}", self._model, at)[0]

    def _table(self, table: str, at: int) -> Iterator[tuple[str, Place]]:
        vtable, tag = at - self._read("i", at), 0
        yield "", (at, "i")
        for slot, field in zip(
            range(vtable + 4, vtable + self._read("H", vtable), 2), MODEL.fields(table), strict=False
        ):
            yield "", (slot, "H")
            if not (offset := self._read("H", slot)):
                continue
            name, here = f"{table}.{field.name}", at + offset
            if field.kind == "scalar":
                tag = self._read(field.format, here)  # a union's tag is the field before it
                yield name, (here, field.format)
                continue
            target = here + self._read("I", here)
            yield "", (here, "I")
            if field.kind == "table":
                yield from self._table(field.type, target)
            elif field.kind == "union":
                if 0 < tag < len(members := MODEL.members(field.type)):
                    yield from self._table(members[tag], target)
            else:
                yield "", (target, "I")
                yield from self._items(name, field, target + 4, self._read("I", target))

    def _items(self, name: str, field: Any, at: int, count: int) -> Iterator[tuple[str, Place]]:
        if field.kind == "tables":
            for here in range(at, at + 4 * count, 4):
                yield "", (here, "I")
                yield from self._table(field.type, here + self._read("I", here))
        elif name == "Buffer.data":
            yield from ((name, (here, "i")) for here in range(at, at + count - 3, 4) if count <= SMALL_BUFFER)
        elif field.kind == "vector":
            size = struct.calcsize(field.format)
            yield from ((name, (at + size * index, field.format)) for index in range(min(count, SMALL_BUFFER)))


def _change(data: bytearray, at: int, format: str, rng: random.Random) -> None:
    if format == "f":
        struct.pack_into("<f", data, at, rng.choice(FLOATS))
        return
    size = struct.calcsize(format)
    old = int.from_bytes(data[at : at + size], "little", signed=True)
    new = rng.choice([rng.choice(INTEGERS), rng.choice(INTEGERS), old + rng.choice([-4, -1, 1, 4]), old * 2])
    data[at : at + size] = (new % 256**size).to_bytes(size, "little")


def exercise(model: bytes, **arguments: Any) -> str:
    """Load, allocate and invoke, and say how far that got. Any exception that leaves here is a bug."""
    reached = "refused at load"
    with suppress(flatlite.FlatliteError):
        interpreter = flatlite.Interpreter(model_content=model, **arguments)
        reached = "refused at allocation"
        interpreter.get_signature_list()
        interpreter.get_tensor_details()
        interpreter.allocate_tensors()
        reached = "refused at invoke"
        for detail in interpreter.get_input_details():
            if np.prod(detail["shape"], dtype=float) < 2**20 and np.dtype(detail["dtype"]).kind in "biuf":
                pattern = np.arange(np.prod(detail["shape"], dtype=int)).reshape(detail["shape"]) % 3
                interpreter.set_tensor(detail["index"], pattern.astype(detail["dtype"]))
        interpreter.invoke()
        for detail in interpreter.get_output_details():
            interpreter.get_tensor(detail["index"])
        reached = "ran"
    return reached
