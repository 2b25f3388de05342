"""Plain text as the input of a model whose metadata has a tokeniser.

The ids are laid out as TensorFlow Lite Support and MediaPipe lay them out:

    one input     <START> the words <PAD> <PAD> ...     in their own case, and <START> only if the vocabulary has it
    BERT's three  [CLS] the pieces [SEP] 0 0 ...        with A-Z in lower case, a mask of 1s, and segments of 0s
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError, ModelError
from flatlite.data.ports import Port
from flatlite.predict.tokenizers import Tokenizer, load_tokenizer, required_id


class Layout(NamedTuple):
    """The ids that go around a text's own."""

    start: list[int]
    end: list[int]
    padding: int


def token_arrays(texts: Array, port: Port, ports: Sequence[Port], notes: list[str]) -> dict[Port, Array]:
    """The arrays, as [text, token], of each of `ports` that the texts given for `port` fill."""
    about = port.about.tokenizer
    assert about
    tokenizer = load_tokenizer(about)
    encoded = list(map(_utf8, texts.flat))
    if not encoded:
        raise ArgumentError("it has no text")

    if not about.is_for_bert:
        start = tokenizer.find(b"<START>")
        layout = Layout([] if start is None else [start], [], required_id(tokenizer, b"<PAD>"))
        notes.append(f"{port.name}: tokenised with the model's own vocabulary ({about.kind})")
        ids, _ = _padded_ids(encoded, tokenizer, layout, port, notes)
        return {port: ids}

    ids_port, mask_port, segments_port = _bert_inputs(ports)
    layout = Layout([required_id(tokenizer, b"[CLS]")], [required_id(tokenizer, b"[SEP]")], padding=0)
    notes.append(f"{ids_port.name}: put in lower case, and tokenised with the model's own vocabulary ({about.kind})")
    ids, mask = _padded_ids([text.lower() for text in encoded], tokenizer, layout, ids_port, notes)
    return {ids_port: ids, mask_port: mask, segments_port: np.zeros_like(ids)}


def _utf8(text: object) -> bytes:
    """One element of an array of strings, as valid UTF-8."""
    if not isinstance(text, str | bytes):
        raise ArgumentError(f"it has {text!r} among its texts")
    try:
        return (text.decode() if isinstance(text, bytes) else text).encode()
    except UnicodeError:
        raise ArgumentError("it is not valid Unicode text") from None


def _padded_ids(
    texts: Sequence[bytes], tokenizer: Tokenizer, layout: Layout, port: Port, notes: list[str]
) -> tuple[Array, Array]:
    """The ids of the texts, cut or padded to the input's length, and a mask that is 0 on the padding.

    An input of any length gets that of the longest text.
    """
    special_count = len(layout.start) + len(layout.end)
    length = port.pattern[-1] if port.pattern else 0
    room = None if length == -1 else length - special_count
    if room is not None and room < 1:
        raise ModelError(f"input {port} has no room for a text")

    rows = []
    for text in texts:
        tokens = tokenizer.ids(text)
        kept = list(islice(tokens, room))
        if next(tokens, None) is not None:
            notes.append(f"{port.name}: a text was cut to its first {room} tokens, as the model takes no more")
        if tokenizer.unknown in kept:
            notes.append(f"{port.name}: some words are not in the vocabulary, and count as unknown")
        rows.append(layout.start + kept + layout.end)

    if room is None:
        length = max(1, *map(len, rows))
    ids = np.full((len(rows), length), layout.padding, np.int32)
    mask = np.zeros_like(ids)
    for number, row in enumerate(rows):
        ids[number, : len(row)] = row
        mask[number, : len(row)] = 1
    return ids, mask


def _bert_inputs(ports: Sequence[Port]) -> tuple[Port, Port, Port]:
    """The inputs for the ids, the mask and the segments, by their names in the metadata, or else in the graph."""
    for names in [port.about.name for port in ports], [port.name for port in ports]:
        by_role = dict(zip(map(_role, names), ports, strict=True))
        if len(ports) == len(by_role) == 3:
            return by_role["ids"], by_role["mask"], by_role["segments"]
    listed = ", ".join(map(str, ports))
    raise ModelError(f"the model does not say which of {listed} are BERT's ids, mask and segment_ids: give token ids")


def _role(name: str) -> str:
    """Which of BERT's inputs a name such as "attention_mask" or "input_type_ids" stands for."""
    name = name.lower()
    if "mask" in name:
        return "mask"
    return "segments" if "segment" in name or "type" in name else "ids"
