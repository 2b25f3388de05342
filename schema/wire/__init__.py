"""Bytes on the wire: FlatBuffers, FlexBuffers, protobuf and sorted tables, read with every offset checked."""
