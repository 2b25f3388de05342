"""A program that renders one chat template, from JSON to JSON. It imports nothing of flatlite's, to start quickly.

A template comes with the model, so it is not trusted. MiniJinja gives it no files, imports or private attributes. A
process of its own bounds the rest. `template.py` starts this program, and writes its request.
"""

import json
import re
import sys
import time
from typing import Any, NoReturn

MAX_QUOTED = 300  # characters of a template's own message


class TemplateRefusal(Exception):
    """The template called `raise_exception`, as it does for messages that it does not accept."""


def raise_exception(reason: object) -> NoReturn:
    raise TemplateRefusal(reason)


def tojson(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """The filter `tojson` as chat templates expect it: in Python's spelling, with no escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def limit_resources(memory_bytes: int, seconds: int) -> None:
    """On Linux, bound this process's memory and CPU time, and forbid a core dump. A lower limit that is set stays."""
    if sys.platform == "linux":
        import resource

        wanted_limits = {
            resource.RLIMIT_AS: memory_bytes,
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_CPU: seconds + 1,  # ends this process even if its parent is gone
        }
        for kind, wanted in wanted_limits.items():
            limit = min(bound for bound in (wanted, *resource.getrlimit(kind)) if bound >= 0)  # -1 is no limit
            resource.setrlimit(kind, (limit, limit))


def for_minijinja(template: str) -> str:
    """Rewrite a template that was written for Jinja and `transformers`, so that MiniJinja reads it the same way."""
    template = re.sub(r"\r\n?", "\n", template)  # as Jinja reads every line end
    # A `generation` block only marks the answers for training, so it becomes a `with` block, which does nothing.
    return re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", template)


def answer(request: dict[str, Any]) -> dict[str, str]:
    """Render the request's template. The answer has one key: "text", "refusal", "error" or "missing" (a module)."""
    sys.path[:] = request["path"]
    try:
        import minijinja
    except ImportError:
        return {"missing": "minijinja"}
    limit_resources(request["memory"], request["seconds"])
    environment = minijinja.Environment(
        filters={"tojson": tojson},
        globals={"raise_exception": raise_exception, "strftime_now": time.strftime},
        fuel=request["steps"],
        trim_blocks=True,
        lstrip_blocks=True,
        debug=False,
    )
    source = for_minijinja(request["template"])
    try:
        text = environment.render_str(source, "template", **request["variables"])
    except TemplateRefusal as refusal:
        return {"refusal": str(refusal)[:MAX_QUOTED]}
    except Exception as error:
        if getattr(error, "kind", "") == "OutOfFuel":
            return {"error": f"it takes over {request['steps']:,} steps"}
        return {"error": str(error)[:MAX_QUOTED] or repr(error)}
    if len(text) > request["length"]:
        return {"error": f"it wrote {len(text):,} characters"}
    return {"text": text}


if __name__ == "__main__":
    json.dump(answer(json.load(sys.stdin)), sys.stdout)
