"""What a language model's container holds beside its graphs: a tokeniser, special tokens and a chat template."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from flatlite.base.errors import ModelError
from flatlite.base.limits import Limits
from flatlite.schema.containers.unwrap import is_model, members
from flatlite.schema.wire.protobuf import Protobuf

MAX_SETTINGS_BYTES = 2**20
ROLES = "user", "assistant", "system"  # in the order of both containers' fields
_BYTES_TO_UNICODE = 1  # one of MediaPipe's normalisations of text

# The members of LiteRT-LM's LlmModelType, by their fields' numbers.
_MODEL_TYPES = {
    1: "generic_model",
    2: "gemma3n",
    3: "function_gemma",
    4: "gemma3",
    5: "qwen3",
    6: "tiny_gemma",
    7: "qwen2p5",
    8: "gemma4",
    9: "fast_vlm",
    10: "diffusion_gemma",
    11: "lfm2",
    12: "minicpm5",
    13: "minicpmv4",
    14: "qwen4",
}
_TEXT_MODELS = "tf_lite_prefill_decode", "tf_lite_embedder", "tf_lite_per_layer_embedder"
_BIDIRECTIONAL = 2  # one of LiteRT-LM's types of attention mask

Phrase = str | tuple[int, ...]  # text, or its tokens


@dataclass(frozen=True)
class LanguageSpec:
    """The settings by which text and conversations become a language model's tokens."""

    tokenizer: bytes = b""  # a tokenizer.json, or SentencePiece's model
    spells_bytes: bool = False  # SentencePiece is given a letter for each byte, as in GPT-2
    start: Phrase = ()  # comes before every prompt
    stops: tuple[Phrase, ...] = ()  # each ends a reply
    padding: Phrase = ()
    suppressed: tuple[int, ...] = ()  # tokens that are never generated
    thinking: Mapping[str, str] = field(default_factory=dict)  # what ends the model's thinking, by what starts it
    template: str = ""  # in Jinja
    variables: Mapping[str, str] = field(default_factory=dict)  # for the template, such as bos_token
    prefers_parts: bool = False  # a template that takes either gets each text as a list of parts, not as a string
    answer_role: str = "assistant"  # what the template calls the model
    max_tokens: int | None = None  # of a prompt and its reply together
    # LiteRT-LM's conventions hold. For one, `start` is all that comes before a prompt: the tokeniser adds nothing.
    is_litert_lm: bool = False
    model_type: str = ""  # LiteRT-LM's name for the model's family, which may have a format of its own
    # Where there is no template: what opens a conversation, and what goes before and after each role's text.
    preamble: str = ""
    affixes: Mapping[str, tuple[str, str]] = field(default_factory=dict)


def read_language(data: memoryview, limits: Limits) -> tuple[LanguageSpec, dict[str, str]]:
    """Read the settings of a .litertlm or .task file. Also return its models' names, keyed by their lower case."""
    found = list(members(data, limits))
    readers: dict[str, Callable[[], memoryview]] = {name.lower(): read for name, _, read in found}

    def content(*names: str) -> bytes:
        """The bytes of the first of these members that the container has, or none."""
        for name in names:
            if name in readers:
                view = readers[name]()
                limits.check("metadata_bytes", len(view), f"the container's {names[0]}")
                return bytes(view)
        return b""

    def message(*names: str) -> Protobuf:
        found = content(*names)
        if len(found) > MAX_SETTINGS_BYTES:
            raise ModelError(f"the container's metadata has over {MAX_SETTINGS_BYTES:,} bytes, the most that are read")
        return Protobuf(found)

    for model in _TEXT_MODELS:
        if f"{model}_weights" in readers:
            raise ModelError(
                f"the container keeps the weights of its {model} in a section of their own (TFLiteWeights), "
                "which flatlite does not support: convert the model with its weights inside it"
            )
    settings = message("metadata", "llm_metadata")
    executor_settings = message("executor_metadata")
    try:
        # A .task file has either message. Only LiteRT-LM's has a field 2 that is not a number.
        is_litert_lm = "llm_metadata" in readers or bool(settings.messages(2))
        language = _from_litert_lm(settings) if is_litert_lm else _from_task(settings)
        _check_causal(executor_settings)
    except ModelError as error:
        raise ModelError(f"in the container's metadata, {error}") from None
    if "hf_tokenizer" in readers:
        tokenizer = _inflated(content("hf_tokenizer"), limits)
    else:
        tokenizer = content("sentencepiece", "tokenizer_model")
    model_names = {name.lower(): name for name, head, _ in found if is_model(head)}
    return replace(language, tokenizer=tokenizer), model_names


def _from_litert_lm(metadata: Protobuf) -> LanguageSpec:
    """The settings in LiteRT-LM's LlmMetadata message, whose fields are read by their numbers."""

    def phrase(token: Protobuf) -> Phrase:
        """A token in either of its forms: text, or else a list of numbers."""
        return token.string(2) or token.message(1).numbers(1)

    model_types = metadata.message(6)
    model_type = _model_type(model_types)
    if model_type == "diffusion_gemma":
        raise ModelError("llm_model_type is diffusion_gemma, and flatlite only writes one token after another")

    start = phrase(metadata.message(1))
    generic_model = model_types.message(1)
    affixes = _affixes(metadata.message(3), prefix_field=1)
    if affixes:
        affixes = dict.fromkeys(ROLES, ("", "")) | affixes  # so a role that has none is written bare, in its place
    return LanguageSpec(
        start=start if isinstance(start, str) else _start_token(start[:1]),  # LiteRT-LM reads only the first
        stops=tuple(map(phrase, metadata.messages(2))),
        padding=phrase(metadata.message(13)),
        suppressed=metadata.message(9).numbers(1),
        thinking=_channels(metadata),
        template=metadata.string(7),
        prefers_parts=not _number(generic_model, 2),  # force_string_content
        answer_role=generic_model.string(1) or "assistant",
        max_tokens=max(_number(metadata, 5), 0) or None,
        is_litert_lm=True,
        model_type=model_type,
        affixes=affixes,
    )


def _model_type(model_types: Protobuf) -> str:
    """The name of the member that is set in an LlmModelType, or "" if none is."""
    numbers = [number for number, _ in model_types.fields()]
    if not numbers:
        return ""
    return _MODEL_TYPES.get(numbers[-1], f"number {numbers[-1]}")


def _check_causal(executor_metadata: Protobuf) -> None:
    """Raise if LiteRT-LM's ExecutorMetadata message asks that a prompt's tokens see those after them."""
    mask_settings = executor_metadata.message(1).message(3)
    if _number(mask_settings, 1) == _BIDIRECTIONAL:
        raise ModelError("attention_mask_type is bidirectional, and flatlite only writes causal masks")


def _number(message: Protobuf, field_number: int) -> int:
    """The value of a single field of integers, or 0. Of repeats, the last counts."""
    numbers = message.numbers(field_number)
    return numbers[-1] if numbers else 0


def _start_token(tokens: tuple[int, ...]) -> tuple[int, ...]:
    """The tokens that start a prompt. A negative number means that there is none."""
    return tuple(token for token in tokens if token >= 0)


def _channels(metadata: Protobuf) -> dict[str, str]:
    """The end marker of each channel, by its start marker. A channel holds text that is not part of the answer."""
    markers = {channel.string(2): channel.string(3) for channel in metadata.messages(8)}
    return {start: end for start, end in markers.items() if start.strip()}


def _from_task(parameters: Protobuf) -> LanguageSpec:
    """The settings in MediaPipe's LlmParameters message, whose fields are read by their numbers."""
    stops = parameters.strings(5)
    older_template = parameters.message(8)
    affixes = _affixes(parameters.message(17), prefix_field=2)
    if not affixes and older_template.content:
        # This form says only how the user's turn ends and the model's begins. The model's ends likewise.
        user_prefix = older_template.string(2)
        user_suffix = older_template.string(3)
        affixes = {"user": (user_prefix, user_suffix), "assistant": ("", _leading_stop(user_suffix, stops))}
    return LanguageSpec(
        spells_bytes=_BYTES_TO_UNICODE in parameters.numbers(7),
        start=parameters.string(6) or _start_token(parameters.numbers(4)[-1:]),
        stops=tuple(stops),
        preamble=older_template.string(1),
        affixes=affixes,
    )


def _leading_stop(text: str, stops: list[str]) -> str:
    """The first of `stops` with which the text starts, and the white space after it. Empty if there is none."""
    for stop in stops:
        if stop and text.startswith(stop):
            rest = text[len(stop) :].lstrip()
            return text[: len(text) - len(rest)]
    return ""


def _affixes(templates: Protobuf, prefix_field: int) -> dict[str, tuple[str, str]]:
    """The prefix and suffix of each role that has a message in `templates`. The suffix's field follows the prefix's."""
    affixes = {}
    for field_number, role in enumerate(ROLES, 1):
        pair = templates.message(field_number)
        if pair.content:
            affixes[role] = pair.string(prefix_field), pair.string(prefix_field + 1)
    return affixes


def _inflated(section: bytes, limits: Limits) -> bytes:
    """Unpack a compressed tokeniser, which is its size in eight bytes and then a zlib stream."""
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
