"""A conversation as the text that the model was trained on."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from flatlite.base.errors import ArgumentError, LimitError, ModelError
from flatlite.schema.language_model import LanguageSpec

MAX_SECONDS = 10
MAX_MEMORY = 2**29
MAX_STEPS = 10**7
MAX_ADDED = 2**20  # characters, beyond twice those of the messages

Messages = Sequence[Mapping[str, str]]


def render(language: LanguageSpec, messages: Messages) -> str:
    """It ends where the model's answer begins."""
    if language.template:
        return _sandboxed(language, messages)
    if not language.affixes:
        return "\n".join(message["content"] for message in messages)
    turns = (message["content"].join(language.affixes.get(message["role"], ("", "\n"))) for message in messages)
    return language.preamble + "".join(turns) + language.affixes.get("assistant", ("", ""))[0]


def _sandboxed(language: LanguageSpec, messages: Messages) -> str:
    request = {
        "template": language.template,
        "variables": {**language.variables, "messages": messages, "add_generation_prompt": True},
        "memory": MAX_MEMORY,
        "steps": MAX_STEPS,
        "length": MAX_ADDED + 2 * sum(len(message["content"]) for message in messages),
        "seconds": MAX_SECONDS,
        "path": [entry for entry in sys.path if entry and isinstance(entry, str)],
    }
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("sandbox.py"))]
    try:
        child = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise ModelError(f"the chat template was stopped after {MAX_SECONDS} seconds") from None
    except (OSError, RuntimeError) as error:  # the latter on Windows, where threads read the pipes
        raise LimitError(
            f"a chat template runs in a process of its own, and none can start ({error}); "
            "a prompt with --raw (in Python, raw=True) needs no template"
        ) from None
    match json.loads(child.stdout) if child.returncode == 0 else None:
        case {"text": str(text)}:
            return text
        case {"refusal": reason}:
            raise ArgumentError(f"the chat template refuses these messages: {reason}")
        case {"missing": name}:
            raise ImportError(f"No module named {name!r}")
        case {"error": problem}:
            raise ModelError(f"the chat template failed: {problem}")
    said = child.stderr.decode(errors="replace").strip().partition("\n")[0][:200]
    raise ModelError(f"the chat template ran out of memory ({MAX_MEMORY >> 20} MiB) or stack: {said}")
