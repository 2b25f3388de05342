"""A program that renders one chat template, from JSON to JSON. It imports nothing of flatlite's, to start quickly.

MiniJinja gives a template no files, imports or private attributes. A process of its own bounds the rest.
"""

import json
import re
import sys
import time
from typing import Any, NoReturn

MAX_QUOTED = 300


class TemplateRefusal(Exception):
    pass


def raise_exception(reason: object) -> NoReturn:
    raise TemplateRefusal(reason)


def tojson(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Chat templates expect Python's spelling, with no escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def answer(request: dict[str, Any]) -> dict[str, str]:
    sys.path[:] = request["path"]
    try:
        import minijinja
    except ImportError:
        return {"missing": "minijinja"}
    if sys.platform == "linux":
        import resource

        # The last one ends this process even if its parent is gone.
        bounds = {
            resource.RLIMIT_AS: request["memory"],
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_CPU: request["seconds"] + 1,
        }
        for kind, most in bounds.items():
            most = min(bound for bound in (most, *resource.getrlimit(kind)) if bound >= 0)
            resource.setrlimit(kind, (most, most))
    environment = minijinja.Environment(
        filters={"tojson": tojson},
        globals={"raise_exception": raise_exception, "strftime_now": time.strftime},
        fuel=request["steps"],
        trim_blocks=True,
        lstrip_blocks=True,
        debug=False,
    )
    # `generation` marks the answers for training. Jinja reads every line end as "\n".
    source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", re.sub(r"\r\n?", "\n", request["template"]))
    try:
        text = environment.render_str(source, "template", **request["variables"])
    except TemplateRefusal as refusal:
        return {"refusal": str(refusal)[:MAX_QUOTED]}
    except Exception as error:
        is_spent = getattr(error, "kind", "") == "OutOfFuel"
        return {
            "error": f"it takes over {request['steps']:,} steps" if is_spent else str(error)[:MAX_QUOTED] or repr(error)
        }
    return {"text": text} if len(text) <= request["length"] else {"error": f"it wrote {len(text):,} characters"}


if __name__ == "__main__":
    json.dump(answer(json.load(sys.stdin)), sys.stdout)
