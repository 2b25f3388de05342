"""Converting between text and tokens, with Hugging Face's tokenisers or SentencePiece."""

import copy
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

from flatlite.base.errors import ModelError
from flatlite.generation import sentencepiece_file
from flatlite.generation.byte_level import MixedPieces, find_piece, has_byte_letters, read_spelling, spell
from flatlite.schema.language_model import LanguageSpec

# The stop tokens that count for a model that names none.
USUAL_ENDS = "</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<end_of_turn>"

JSON_START = re.compile(rb'[\xef\xbb\xbf\xff\xfe\0\s]*\{[\0\s]*["}]')  # in any Unicode encoding


class AddedToken(NamedTuple):
    """A token that is found in a text by its name, before the rest is split up."""

    token: int
    name: str
    is_special: bool  # or for SentencePiece, a control piece and not a user-defined one


class Vocabulary(Protocol):
    """A tokeniser. Special tokens are read from their text, and written as it.

    `with_start` adds what the tokeniser itself puts around a text, which is usually a start (BOS) token.
    """

    added_tokens: Sequence[AddedToken]

    def encode(self, text: str, *, with_start: bool = False) -> list[int]: ...

    def decode(self, tokens: Sequence[int]) -> str: ...

    def renamed(self, names: Mapping[str, str]) -> "Vocabulary":
        """A copy for encoding, in which these added tokens have new names, and their old ones are ordinary text."""


def open_vocabulary(language: LanguageSpec) -> Vocabulary:
    """Load the tokeniser with the library for its format, which its first bytes tell."""
    is_json = JSON_START.match(language.tokenizer[:256])
    with _library_errors():
        return HuggingFace(language.tokenizer) if is_json else SentencePiece(language)


def any_of(names: Iterable[str]) -> re.Pattern[str]:
    """A pattern that finds these names as tokenisers do: the leftmost, and there the longest."""
    longest_first = sorted(names, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


@contextmanager
def _library_errors() -> Iterator[None]:
    """Blame whatever a tokeniser library raises on the tokeniser's file."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, ImportError):
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        raise ModelError(
            f"the tokeniser is damaged, or neither a tokenizer.json nor a SentencePiece model: {error}"
        ) from None


class HuggingFace:
    """The `Vocabulary` of a tokenizer.json, by the library `tokenizers`."""

    def __init__(self, file: bytes) -> None:
        from tokenizers import Tokenizer

        self._file = file
        # The file may ask for padding and truncation, which would change the prompt.
        tokenizer: Any = Tokenizer.from_str(file.decode(json.detect_encoding(file)))
        if hasattr(tokenizer, "compile"):
            self._library = tokenizer.compile()
            self._encode = partial(self._library.encode, padding=None, truncation=None)
            added = self._library.added_tokens
        else:  # before version 1.0, as `transformers` installs it
            tokenizer.no_padding()
            tokenizer.no_truncation()
            self._library = tokenizer
            self._encode = tokenizer.encode
            added = tokenizer.get_added_tokens_decoder()
        self.added_tokens: Sequence[AddedToken] = [
            AddedToken(token, entry.content, entry.special) for token, entry in added.items()
        ]

    @_library_errors()
    def encode(self, text: str, *, with_start: bool = False) -> list[int]:
        return list(self._encode(text, add_special_tokens=with_start).ids)

    @_library_errors()
    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._library.decode(tokens, skip_special_tokens=False))

    @_library_errors()
    def renamed(self, names: Mapping[str, str]) -> Vocabulary:
        settings = json.loads(self._file)
        for entry in settings.get("added_tokens", []):
            if entry["content"] in names:
                # The new name must match wherever it stands, or it would be spelled out.
                entry.update(content=names[entry["content"]], single_word=False, normalized=False)
        _rename_in_model(settings["model"], names)
        return HuggingFace(json.dumps(settings).encode())


def _rename_in_model(model: dict[str, Any], names: Mapping[str, str]) -> None:
    """Rename tokens in the "model" of a tokenizer.json, which often lists the added tokens too, and could give them."""
    if isinstance(model["vocab"], dict):
        model["vocab"] = {names.get(name, name): token for name, token in model["vocab"].items()}
    else:  # Unigram
        model["vocab"] = [[names.get(name, name), score] for name, score in model["vocab"]]
    if model.get("unk_token") in names:
        model["unk_token"] = names[model["unk_token"]]
    if "merges" in model:
        pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
        model["merges"] = [pair for pair in pairs if names.keys().isdisjoint([*pair, "".join(pair)])]


class SentencePiece:
    """The `Vocabulary` of a SentencePiece model.

    The library never gives a control token for its text, which is how templates ask for one, nor the text for the
    token. So both directions split at the control tokens, and leave the library only what lies between.
    """

    def __init__(self, language: LanguageSpec) -> None:
        from sentencepiece import SentencePieceProcessor

        self._file = language.tokenizer
        layout = sentencepiece_file.read_layout(self._file)
        # A byte-level vocabulary has a piece for the null byte. Later releases of the library take only its spelling.
        with_null = {} if layout.escapes_blanks else sentencepiece_file.names_with_null(self._file)
        if with_null:
            spellings = {token: spell(name.encode()) for token, name in with_null.items()}
            self._file = sentencepiece_file.renamed(self._file, spellings)
        self._library = library = SentencePieceProcessor()
        library.load_from_serialized_proto(self._file)  # the constructor would pass over an empty file, and crash later
        is_byte_level = not layout.escapes_blanks and has_byte_letters(library)
        is_mixed = is_byte_level and not language.spells_bytes and find_piece(library, " ") is not None
        self._spells_bytes = language.spells_bytes or (is_byte_level and not is_mixed)

        # Bytes leave nothing unknown, so there the converter gives that role to a special token, such as the end.
        controls = [*layout.controls, library.unk_id()] if is_byte_level else layout.controls
        self._control_names = {token: library.id_to_piece(token) for token in controls}
        self._name_controls({name: token for token, name in self._control_names.items()})
        self.added_tokens: Sequence[AddedToken] = [
            AddedToken(token, library.id_to_piece(token), token in self._control_names)
            for token in (*controls, *layout.user_defined)
        ]
        self._mixed_pieces = MixedPieces(library, {*controls, *layout.user_defined}, with_null) if is_mixed else None
        self._start = [library.bos_id()] if library.bos_id() >= 0 else []

    def _name_controls(self, tokens: dict[str, int]) -> None:
        self._control_tokens = tokens
        self._control_pattern = any_of(tokens)

    @_library_errors()
    def encode(self, text: str, *, with_start: bool = False) -> list[int]:
        """The tokens of a text. A control token's name becomes that token, where the library would spell it out."""
        tokens = self._start.copy() if with_start else []
        done = 0
        for name in self._control_pattern.finditer(text):
            tokens += self._encode_plain(text[done : name.start()])
            tokens.append(self._control_tokens[name[0]])
            done = name.end()
        return tokens + self._encode_plain(text[done:])

    def _encode_plain(self, text: str) -> list[int]:
        if self._mixed_pieces:
            return self._mixed_pieces.encode(text, self._library)
        return list(self._library.encode(spell(text.encode()) if self._spells_bytes else text))

    @_library_errors()
    def decode(self, tokens: Sequence[int]) -> str:
        """The text of some tokens. A control token is written by its name, where the library would drop it."""
        size = self._library.get_piece_size()
        known = [token for token in tokens if 0 <= token < size]  # a model may have spare rows
        if self._mixed_pieces:
            return b"".join(map(self._mixed_pieces.bytes_of, known)).decode(errors="replace")
        text = ""
        done = 0
        for position, token in enumerate(known):
            if token in self._control_names:
                text += self._decode_plain(known[done:position]) + self._control_names[token]
                done = position + 1
        return text + self._decode_plain(known[done:])

    def _decode_plain(self, tokens: list[int]) -> str:
        text = str(self._library.decode(tokens))
        return read_spelling(text).decode(errors="replace") if self._spells_bytes else text

    @_library_errors()
    def renamed(self, names: Mapping[str, str]) -> Vocabulary:
        from sentencepiece import SentencePieceProcessor

        user_defined = {
            added.token: names[added.name]
            for added in self.added_tokens
            if not added.is_special and added.name in names
        }
        other = copy.copy(self)
        other._name_controls({names.get(name, name): token for name, token in self._control_tokens.items()})
        if user_defined:
            other._library = SentencePieceProcessor(model_proto=sentencepiece_file.renamed(self._file, user_defined))
        return other
