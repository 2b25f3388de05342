"""Bytes on the wire: FlatBuffers, FlexBuffers and protobuf, read with every offset checked."""
