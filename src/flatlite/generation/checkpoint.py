"""A tokeniser on disk, and what the Hugging Face checkpoint around it says of the model's language."""

import json
from pathlib import Path
from typing import Any

from flatlite.base.errors import ArgumentError, ModelError
from flatlite.base.limits import Limits
from flatlite.base.text import decode_text
from flatlite.schema.language_model import LanguageSpec, Phrase

TOKENIZERS = "tokenizer.json", "tokenizer.model"


def read_checkpoint(path: Path, limits: Limits) -> LanguageSpec:
    """`path` is the tokeniser, or its folder."""
    if path.is_dir():
        if not (found := [path / name for name in TOKENIZERS if (path / name).is_file()]):
            raise ModelError(f"the folder {str(path)!r} has neither {' nor '.join(TOKENIZERS)}")
        path = found[0]
    if not (tokenizer := _content(path, limits)):
        raise ModelError(f"the tokeniser {str(path)!r} is {'empty' if path.is_file() else 'not a file'}")

    def settings(name: str) -> dict[str, Any]:
        try:
            values = json.loads(_content(path.with_name(name), limits) or b"{}")
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{str(path.with_name(name))!r} is not valid JSON: {error}") from None
        if not isinstance(values, dict):
            raise ModelError(f"{str(path.with_name(name))!r} is not a JSON object")
        return values

    config = settings("special_tokens_map.json") | settings("tokenizer_config.json")
    texts = {name: value.get("content") if isinstance(value, dict) else value for name, value in config.items()}
    tokens = {name: value for name, value in texts.items() if name.endswith("_token") and isinstance(value, str)}
    ends = (settings("generation_config.json") or settings("config.json")).get("eos_token_id")
    stops: list[Phrase] = [(end,) for end in (ends if isinstance(ends, list) else [ends]) if isinstance(end, int)]
    return LanguageSpec(
        tokenizer,
        stops=(*stops, tokens.get("eos_token", "")),
        padding=tokens.get("pad_token", ""),
        template=_template_in(path.with_name("chat_template.jinja"), limits) or _default(config.get("chat_template")),
        variables=tokens,
    )


def _template_in(path: Path, limits: Limits) -> str:
    try:
        return decode_text(_content(path, limits))
    except ArgumentError as error:
        raise ModelError(f"{str(path)!r}: {error}") from None


def _content(path: Path, limits: Limits) -> bytes:
    if not path.is_file():
        return b""
    limits.check("metadata_bytes", path.stat().st_size, repr(str(path)))
    return path.read_bytes()


def _default(templates: Any) -> str:
    """There is one template, or a list of named ones."""
    for entry in templates if isinstance(templates, list) else [{"name": "default", "template": templates}]:
        match entry:
            case {"name": "default", "template": str(template)}:
                return template
    return ""
