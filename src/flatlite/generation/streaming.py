"""Incremental detokenisation: a reply's text from its tokens as they arrive, in pieces that are never taken back."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from flatlite.base.text import REPLACEMENT_CHARACTER
from flatlite.generation.vocabulary import Vocabulary


class Piece(NamedTuple):
    """A part of a reply, which belongs either to the answer or to the model's thinking."""

    text: str
    is_thinking: bool


class Detokenizer:
    """Turns tokens into text, one at a time, and holds back half a character.

    A token's text depends on the token before it (as for a leading blank), so new tokens are decoded after the last
    ones, whose text is then cut off again.
    """

    def __init__(self, vocabulary: Vocabulary, prompt: Sequence[int]) -> None:
        self._decode = vocabulary.decode
        self._context = list(prompt)  # the last tokens that were decoded
        self._pending: list[int] = []  # the tokens since then, which end in half a character
        self._given = 0  # how many whole characters of theirs were returned already

    def add(self, token: int) -> str:
        """Take the next token, and return the characters that it completes."""
        self._pending.append(token)
        text = self.rest()
        whole = text.rstrip(REPLACEMENT_CHARACTER)
        if whole != text:
            self._given += len(whole)
            return whole
        # Tokens with no text are no context by themselves.
        self._context = self._pending if text else self._context + self._pending
        self._pending = []
        self._given = 0
        return text

    def rest(self) -> str:
        """What is held back."""
        start = len(self._decode(self._context)) + self._given
        return self._decode(self._context + self._pending)[start:]


class MarkerSearch:
    """Finds the first of some markers in a text that arrives in parts, and holds back what may be the start of one."""

    def __init__(self, markers: Sequence[str]) -> None:
        self._markers = markers
        self._held = ""
        self.found: str | None = None
        self.after = ""  # the text that came after the marker

    def add(self, text: str, is_last: bool) -> str:
        """Take the next part, and return the text that is now known to come before any marker."""
        text = self._held + text
        matches = [(text.find(marker), marker) for marker in self._markers if marker in text]
        if matches:
            start, self.found = min(matches)
            self.after = text[start + len(self.found) :]
            return text[:start]
        safe_length = len(text) if is_last else self._start_of_possible_marker(text)
        self._held = text[safe_length:]
        return text[:safe_length]

    def _start_of_possible_marker(self, text: str) -> int:
        """Where the longest ending of `text` that begins a marker starts; with none, the length of `text`."""
        for position in range(len(text)):
            if any(marker.startswith(text[position:]) for marker in self._markers):
                return position
        return len(text)


class ThinkingSplitter:
    """Divides a reply's text into thinking and answer, and drops the markers between them.

    `markers` gives the end marker for each start marker. A template may open the thinking itself, at `prompt`'s end.
    """

    def __init__(self, markers: Mapping[str, str], prompt: str = "") -> None:
        self._markers = markers
        self._has_answered = False
        self._has_thought = False
        opened = [start for start in markers if prompt.rstrip().endswith(start.rstrip())]
        self._enter(opened[0] if opened else None)

    def add(self, text: str, is_last: bool) -> Iterator[Piece]:
        """Take the next part of the text, and give the pieces that are now certain. Some may be empty."""
        while True:
            search = self._search
            yield self._piece(search.add(text, is_last))
            if search.found is None:
                return
            text = search.after
            self._enter(None if self._is_thinking else search.found)

    def _enter(self, start: str | None) -> None:
        """Begin the thinking that this marker starts, or with None, the answer."""
        self._is_thinking = start is not None
        self._has_thought |= self._is_thinking
        awaited = list(self._markers) if start is None else [self._markers[start]]
        self._search = MarkerSearch([marker for marker in awaited if marker])

    def _piece(self, text: str) -> Piece:
        if not self._is_thinking and not self._has_answered:
            if self._has_thought:
                text = text.lstrip("\n")  # the line ends that set the answer off from the thinking
            self._has_answered = bool(text.strip())
        return Piece(text, self._is_thinking)


def without_thinking(text: str, markers: Mapping[str, str]) -> str:
    """An earlier reply's answer alone, if it opens with thinking. Any other text only speaks of the markers."""
    if not any(text.lstrip().startswith(start) and end in text for start, end in markers.items()):
        return text
    pieces = ThinkingSplitter(markers).add(text, is_last=True)
    return "".join(piece.text for piece in pieces if not piece.is_thinking)


class ReplyText:
    """Turns a reply's tokens into its pieces, up to the first stop.

    The model's own stop texts end a reply anywhere. The caller's stop strings count only in the answer.
    """

    def __init__(
        self,
        detokenizer: Detokenizer,
        splitter: ThinkingSplitter,
        model_stops: Sequence[str],
        stop_strings: Sequence[str],
    ) -> None:
        self._detokenizer = detokenizer
        self._splitter = splitter
        self._model_stops = MarkerSearch(model_stops)
        self._stop_strings = MarkerSearch(stop_strings)

    @property
    def has_stop_string(self) -> bool:
        return self._stop_strings.found is not None

    @property
    def has_stopped(self) -> bool:
        return self.has_stop_string or self._model_stops.found is not None

    def add(self, token: int) -> list[Piece]:
        """Take the next token, and return the pieces that can now be shown."""
        return self._pieces(self._detokenizer.add(token), is_last=False)

    def finish(self) -> list[Piece]:
        """All that is still held back, for when the reply has ended."""
        return [] if self.has_stopped else self._pieces(self._detokenizer.rest(), is_last=True)

    def _pieces(self, text: str, is_last: bool) -> list[Piece]:
        text = self._model_stops.add(text, is_last)
        is_last = is_last or self.has_stopped
        pieces = []
        for piece in self._splitter.add(text, is_last):
            if self.has_stop_string:
                break
            pieces.append(piece if piece.is_thinking else self._answer(piece.text, is_last=False))
        if is_last and not self.has_stop_string:
            pieces.append(self._answer("", is_last=True))
        return [piece for piece in pieces if piece.text]

    def _answer(self, text: str, is_last: bool) -> Piece:
        return Piece(self._stop_strings.add(text, is_last), is_thinking=False)
