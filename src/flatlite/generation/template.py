"""Chat templates: a conversation as the text that the model was trained on."""

import json
import subprocess
import time
from collections.abc import Mapping
from typing import Any

from flatlite.base.errors import ArgumentError, LimitError, ModelError
from flatlite.generation.formats import Messages, render_without_template
from flatlite.generation.sandbox_process import Sandbox
from flatlite.schema.language_model import LanguageSpec

# The bounds of one rendering.
MAX_SECONDS = 10
MAX_MEMORY = 2**29  # bytes
MAX_STEPS = 10**7  # of MiniJinja's interpreter
MAX_ADDED = 2**20  # characters, beyond twice those of the messages


def render(
    language: LanguageSpec,
    messages: Messages,
    variables: Mapping[str, Any] | None = None,
    sandbox: Sandbox | None = None,
) -> str:
    """The prompt for these messages. It ends where the model's answer begins.

    `variables` are JSON values for the template, and take the place of the model's own of the same names.
    """
    if language.template:
        return _render_in_sandbox(language, messages, variables or {}, sandbox or Sandbox())
    return render_without_template(language, messages)


def _template_variables(language: LanguageSpec, variables: Mapping[str, Any]) -> dict[str, Any]:
    """What `transformers` or LiteRT-LM gives every template, then the model's own variables, then the caller's."""
    usual = {"add_generation_prompt": True, "tools": None, "documents": None, "now": int(time.time())}
    return {**usual, **language.variables, **variables}


def _render_in_sandbox(
    language: LanguageSpec, messages: Messages, variables: Mapping[str, Any], sandbox: Sandbox
) -> str:
    """Render the Jinja template in a child process, `sandbox.py`, and turn each way that it can fail into an error."""
    role_names = {"assistant": language.answer_role}
    request = {
        "template": language.template,
        "variables": _template_variables(language, variables),
        "messages": [{**message, "role": role_names.get(message["role"], message["role"])} for message in messages],
        "answer_role": language.answer_role,
        "prefers_parts": language.prefers_parts,
        "is_litert_lm": language.is_litert_lm,
        "memory": MAX_MEMORY,
        "steps": MAX_STEPS,
        "length": MAX_ADDED + 2 * sum(len(message["content"]) for message in messages),
        "seconds": MAX_SECONDS,
    }
    try:
        child = sandbox.ask(request, MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise ModelError(f"the chat template was stopped after {MAX_SECONDS} seconds") from None
    except (OSError, RuntimeError) as error:  # the latter on Windows, where threads read the pipes
        raise LimitError(
            f"a chat template runs in a process of its own, and none can start ({error}); "
            "a prompt with --raw (in Python, raw=True) needs no template"
        ) from None
    answer = json.loads(child.stdout) if child.returncode == 0 else None
    match answer:
        case {"text": str(text)}:
            return text
        case {"refusal": reason}:
            raise ArgumentError(f"the chat template refuses these messages: {reason}")
        case {"lost": [int(first), *_]}:
            raise ModelError(
                f"the chat template leaves out the text of message {first + 1} of {len(messages)}, "
                f"whose role is {messages[first]['role']!r}, so the model would not see it"
            )
        case {"missing": name}:
            raise ImportError(f"No module named {name!r}")
        case {"error": problem}:
            raise ModelError(f"the chat template failed: {problem}")
    first_log_line = child.stderr.decode(errors="replace").strip().partition("\n")[0]
    raise ModelError(f"the chat template ran out of memory ({MAX_MEMORY >> 20} MiB) or stack: {first_log_line[:200]}")
