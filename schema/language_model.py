"""What a language model's container holds beside its graphs: a tokeniser, special tokens and a chat template."""

import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.schema.containers.unwrap import is_model, members
from flatlite.schema.wire.protobuf import Protobuf

MAX_SETTINGS_BYTES = 2**20
ROLES = "user", "assistant", "system"  # in the order of both containers' fields
_BYTES_TO_UNICODE = 1

Phrase = str | tuple[int, ...]  # text, or its tokens


@dataclass(frozen=True)
class LanguageSpec:
    """How text becomes a model's tokens."""

    tokenizer: bytes = b""  # a tokenizer.json, or SentencePiece's model
    spells_bytes: bool = False  # SentencePiece is given a letter for each byte, as in GPT-2
    start: Phrase = ()  # comes before every prompt
    stops: tuple[Phrase, ...] = ()
    padding: Phrase = ()
    suppressed: tuple[int, ...] = ()
    template: str = ""  # in Jinja
    variables: Mapping[str, str] = field(default_factory=dict)  # for the template, such as bos_token
    # Where there is no template: what opens a conversation, and what goes before and after each role's text.
    preamble: str = ""
    affixes: Mapping[str, tuple[str, str]] = field(default_factory=dict)


def read_language(data: memoryview, limits: Limits) -> tuple[LanguageSpec, dict[str, str]]:
    """From a .litertlm or .task file. Also its models' names, by their lower case."""
    found = list(members(data, limits))
    readers: dict[str, Callable[[], memoryview]] = {name.lower(): read for name, _, read in found}

    def content(*names: str) -> bytes:
        view = next((readers[name]() for name in names if name in readers), memoryview(b""))
        limits.check("metadata_bytes", len(view), f"the container's {names[0]}")
        return bytes(view)

    settings = Protobuf(content("metadata", "llm_metadata"))
    if len(settings.content) > MAX_SETTINGS_BYTES:
        raise ModelError(f"the container's metadata has over {MAX_SETTINGS_BYTES:,} bytes, the most that are read")
    try:
        # A .task file has either message. Only LiteRT-LM's has a field 2 that is not a number.
        language = _of_litert_lm(settings) if "llm_metadata" in readers or settings.messages(2) else _of_task(settings)
    except ModelError as error:
        raise ModelError(f"in the container's metadata, {error}") from None
    if "hf_tokenizer" in readers:
        tokenizer = _inflated(content("hf_tokenizer"), limits)
    else:
        tokenizer = content("sentencepiece", "tokenizer_model")
    return replace(language, tokenizer=tokenizer), {name.lower(): name for name, head, _ in found if is_model(head)}


def _of_litert_lm(metadata: Protobuf) -> LanguageSpec:
    """From an LlmMetadata."""

    def phrase(token: Protobuf) -> Phrase:
        return token.string(2) or token.message(1).numbers(1)

    return LanguageSpec(
        start=phrase(metadata.message(1)),
        stops=tuple(map(phrase, metadata.messages(2))),
        padding=phrase(metadata.message(13)),
        suppressed=metadata.message(9).numbers(1),
        template=metadata.string(7),
        affixes=_affixes(metadata.message(3), prefix=1),
    )


def _of_task(parameters: Protobuf) -> LanguageSpec:
    """From MediaPipe's LlmParameters."""
    stops, older = parameters.strings(5), parameters.message(8)
    affixes = _affixes(parameters.message(17), prefix=2)
    if not affixes and older.content:
        # This form says only how the user's turn ends and the model's begins. The model's ends likewise.
        suffix = older.string(3)
        ends = (re.match(rf"{re.escape(stop)}\s*", suffix) for stop in stops if stop and suffix.startswith(stop))
        affixes = {"user": (older.string(2), suffix), "assistant": ("", next((end[0] for end in ends if end), ""))}
    return LanguageSpec(
        spells_bytes=_BYTES_TO_UNICODE in parameters.numbers(7),
        start=parameters.string(6) or parameters.numbers(4)[-1:],
        stops=tuple(stops),
        preamble=older.string(1),
        affixes=affixes,
    )


def _affixes(templates: Protobuf, prefix: int) -> dict[str, tuple[str, str]]:
    roles = {role: templates.message(number) for number, role in enumerate(ROLES, 1)}
    return {role: (pair.string(prefix), pair.string(prefix + 1)) for role, pair in roles.items() if pair.content}


def _inflated(section: bytes, limits: Limits) -> bytes:
    size = int.from_bytes(section[:8], "little")
    limits.check("metadata_bytes", size, "unpacking the container's tokeniser")
    inflater = zlib.decompressobj()
    try:
        content = inflater.decompress(section[8:], size + 1)
    except (zlib.error, OverflowError) as error:
        raise ModelError(f"the container's tokeniser is damaged: {error}") from None
    if len(content) != size or not inflater.eof:
        raise ModelError(f"the container's tokeniser is damaged: it does not unpack to its {size:,} bytes")
    return content
