"""Writing FlatBuffers by slot number, so that a test's metadata owes nothing to our own schemas."""

import flatbuffers
import numpy as np

MAX_SLOTS = 16


def flatbuffer(root, identifier=b"M001"):
    """Encode without a schema: a table is {slot: value}, an int fits any unsigned slot, and a list holds tables."""
    builder = flatbuffers.Builder()

    def write(value):
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, bytes):
            return builder.CreateByteVector(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        if isinstance(value, list):
            offsets = [write(item) for item in value]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        offsets = {slot: write(item) for slot, item in value.items() if not isinstance(item, int | float)}
        builder.StartObject(MAX_SLOTS)
        for slot, item in value.items():
            if slot in offsets:
                builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
            elif isinstance(item, float):
                builder.PrependFloat32Slot(slot, item, 0)
            else:
                builder.PrependUint32Slot(slot, item, 0)
        return builder.EndObject()

    builder.Finish(write(root), file_identifier=identifier)
    return bytes(builder.Output())
