"""Incremental detokenisation: text from tokens as they arrive."""

from collections.abc import Sequence

from flatlite.base.text import REPLACEMENT_CHARACTER
from flatlite.generation.vocabulary import Vocabulary

MAX_PENDING = 16  # tokens that end in a broken character; then it is taken not to be half of one


class TextStream:
    """Turns a reply's tokens into pieces of text that will never have to be taken back.

    It holds back half a character, and whatever may turn out to be the start of a stop text. A token's text depends
    on the token before it (as for a leading blank), so new tokens are decoded after the last ones, whose text is then
    cut off again.
    """

    def __init__(self, vocabulary: Vocabulary, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self._decode = vocabulary.decode
        self._stops = stops
        self._context = list(prompt)  # the last tokens that were decoded
        self._pending: list[int] = []  # the tokens since then, which end in half a character
        self._held = ""  # decoded text that may be the start of a stop
        self.has_stopped = False

    def add(self, token: int) -> str:
        """Take the next token, and return the text that can now be shown. A stop text sets `has_stopped`."""
        self._pending.append(token)
        new_text = self._pending_text()
        if new_text.endswith(REPLACEMENT_CHARACTER) and len(self._pending) < MAX_PENDING:
            return ""
        if new_text:
            self._context = self._pending
        else:  # tokens with no text are no context by themselves
            self._context = self._context + self._pending
        self._pending = []

        text = self._held + new_text
        stop_positions = [text.find(stop) for stop in self._stops if stop in text]
        if stop_positions:
            self._held = ""
            self.has_stopped = True
            return text[: min(stop_positions)]
        safe_length = self._start_of_possible_stop(text)
        self._held = text[safe_length:]
        return text[:safe_length]

    def rest(self) -> str:
        """All that is still held back, for when the reply has ended."""
        return self._held + self._pending_text()

    def _pending_text(self) -> str:
        return self._decode(self._context + self._pending)[len(self._decode(self._context)) :]

    def _start_of_possible_stop(self, text: str) -> int:
        """Where the longest ending of `text` that begins a stop text starts; with none, the length of `text`."""
        for position in range(len(text)):
            if any(stop.startswith(text[position:]) for stop in self._stops):
                return position
        return len(text)
