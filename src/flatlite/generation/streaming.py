"""Text from tokens as they arrive."""

from collections.abc import Sequence

from flatlite.generation.vocabulary import Vocabulary

MAX_PENDING = 16  # tokens that end in a broken character; then it is taken not to be half of one


class TextStream:
    """Holds back half a character, and whatever may turn out to be the start of a stop."""

    def __init__(self, vocabulary: Vocabulary, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self._decode, self._stops = vocabulary.decode, stops
        self._context, self._pending = list(prompt), list[int]()  # a token's text depends on the one before
        self._held, self.has_stopped = "", False

    def add(self, token: int) -> str:
        self._pending.append(token)
        new = self._new()
        if new.endswith("\ufffd") and len(self._pending) < MAX_PENDING:
            return ""
        self._context, self._pending = self._pending if new else self._context + self._pending, []
        text = self._held + new
        if places := [text.find(stop) for stop in self._stops if stop in text]:
            self._held, self.has_stopped = "", True
            return text[: min(places)]
        unsure = (at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops))
        sure = next(unsure, len(text))
        self._held = text[sure:]
        return text[:sure]

    def rest(self) -> str:
        return self._held + self._new()

    def _new(self) -> str:
        return self._decode(self._context + self._pending)[len(self._decode(self._context)) :]
