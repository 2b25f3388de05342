"""Reading a tokeniser from disk, with the settings of the Hugging Face checkpoint around it."""

import json
from pathlib import Path
from typing import Any

from flatlite.base.errors import ArgumentError, ModelError
from flatlite.base.limits import Limits
from flatlite.base.text import decode_text
from flatlite.schema.language_model import LanguageSpec, Phrase

TOKENIZER_FILES = "tokenizer.json", "tokenizer.model"


def read_checkpoint(path: Path, limits: Limits) -> LanguageSpec:
    """The tokeniser at `path`, or in that folder, with the special tokens and chat template that lie beside it."""
    if path.is_dir():
        path = _tokenizer_in(path)
    tokenizer = _content(path, limits)
    if not tokenizer:
        raise ModelError(f"the tokeniser {str(path)!r} is {'empty' if path.is_file() else 'not a file'}")

    def settings(file_name: str) -> dict[str, Any]:
        return _json_object(path.with_name(file_name), limits)

    tokenizer_config = settings("special_tokens_map.json") | settings("tokenizer_config.json")
    special_tokens = _special_tokens(tokenizer_config)
    end_tokens = _end_tokens(settings("generation_config.json") or settings("config.json"))
    template = _text(path.with_name("chat_template.jinja"), limits)
    return LanguageSpec(
        tokenizer,
        stops=(*end_tokens, special_tokens.get("eos_token", "")),
        padding=special_tokens.get("pad_token", ""),
        template=template or _default_template(tokenizer_config.get("chat_template")),
        variables=special_tokens,
    )


def _tokenizer_in(folder: Path) -> Path:
    for name in TOKENIZER_FILES:
        if (folder / name).is_file():
            return folder / name
    raise ModelError(f"the folder {str(folder)!r} has neither {' nor '.join(TOKENIZER_FILES)}")


def _special_tokens(tokenizer_config: dict[str, Any]) -> dict[str, str]:
    """The texts of `bos_token`, `eos_token` and the like. Each is written as a string, or as {"content": string}."""
    texts = {}
    for name, value in tokenizer_config.items():
        text = value.get("content") if isinstance(value, dict) else value
        if name.endswith("_token") and isinstance(text, str):
            texts[name] = text
    return texts


def _end_tokens(generation_config: dict[str, Any]) -> list[Phrase]:
    """The tokens that end a reply. `eos_token_id` is one number, or a list."""
    given = generation_config.get("eos_token_id")
    listed = given if isinstance(given, list) else [given]
    return [(token,) for token in listed if isinstance(token, int)]


def _default_template(templates: Any) -> str:
    """The chat template in a tokeniser's configuration, which has one, or a list of named ones, or none."""
    if isinstance(templates, str):
        return templates
    if isinstance(templates, list):
        for entry in templates:
            match entry:
                case {"name": "default", "template": str(template)}:
                    return template
    return ""


def _content(path: Path, limits: Limits) -> bytes:
    """A file's bytes, or none if there is no such file."""
    if not path.is_file():
        return b""
    limits.check("metadata_bytes", path.stat().st_size, repr(str(path)))
    return path.read_bytes()


def _text(path: Path, limits: Limits) -> str:
    try:
        return decode_text(_content(path, limits))
    except ArgumentError as error:
        raise ModelError(f"{str(path)!r}: {error}") from None


def _json_object(path: Path, limits: Limits) -> dict[str, Any]:
    """The settings in a JSON file. A file that is missing or empty has none."""
    try:
        values = json.loads(_content(path, limits) or b"{}")
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{str(path)!r} is not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise ModelError(f"{str(path)!r} is not a JSON object")
    return values
