"""A program that renders one chat template, from JSON to JSON. It imports nothing of flatlite's, to start quickly.

A template comes with the model, so it is not trusted. MiniJinja gives it no files, imports or private attributes. A
process of its own bounds the rest. It reads two lines: the path for imports, and then `template.py`'s request.

A template takes a message's content as a string, or as a list of parts, [{"type": "text", "text": ...}], or as either.
Nothing says which, and with the wrong form many drop the text without an error. So each form is tried first with a
mark at both ends of every text, and the one whose marks come through is used. Looking for the text itself would not
do: templates trim it and cut out old thinking, and a short text may also occur in their own words.
"""

import json
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

MAX_QUOTED = 300  # characters of a template's own message

# A mark is its message's index between these digits, which no escaping or change of case alters.
HEAD_MARK = "70914{}58263"
TAIL_MARK = "36285{}41907"
# In a trial each part has this under a key that no template asks for. It shows only if the list itself is printed.
PART_MARK = "5820639174"

Message = dict[str, Any]
Answer = dict[str, Any]  # with one key: "text", "refusal", "error", "lost" (messages' indices) or "missing" (a module)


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


def with_content(messages: list[Message], texts: list[str], as_parts: bool, **extra_keys: str) -> list[Message]:
    """The messages with these texts, each as a string or as a list of one part."""
    contents = [[{"type": "text", "text": text, **extra_keys}] if as_parts else text for text in texts]
    return [{**message, "content": content} for message, content in zip(messages, contents, strict=True)]


def lost_messages(rendering: str, messages: list[Message], answer_role: str) -> list[int]:
    """The indices of the messages whose marks are not in the rendering. A blank message has nothing to lose."""
    lost = []
    for index, message in enumerate(messages):
        found = [mark.format(index) in rendering for mark in (HEAD_MARK, TAIL_MARK)]
        # An earlier answer may lose one end with its thinking.
        is_kept = any(found) if message["role"] == answer_role else all(found)
        if not is_kept and message["content"].strip():
            lost.append(index)
    return lost


def render_whole(render: Callable[[list[Message]], Answer], request: dict[str, Any]) -> Answer:
    """Render the messages in the first form that keeps all their text. If neither does, say why."""
    messages = request["messages"]
    texts = [message["content"] for message in messages]
    marked = [HEAD_MARK.format(index) + text + TAIL_MARK.format(index) for index, text in enumerate(texts)]
    failures = []
    for as_parts in request["prefers_parts"], not request["prefers_parts"]:
        trial = render(with_content(messages, marked, as_parts, mark=PART_MARK))
        if "text" not in trial:
            failures.append(trial)
        elif as_parts and PART_MARK in trial["text"]:
            continue
        elif lost := lost_messages(trial["text"], messages, request["answer_role"]):
            failures.append({"lost": lost})
        else:
            return render(with_content(messages, texts, as_parts))

    def rank(failure: Answer) -> int:
        """Lowest for the failure that most likely came from the template's own form, and so has the real cause."""
        if "lost" in failure:
            kept_some = len(failure["lost"]) < sum(bool(text.strip()) for text in texts)
            return 0 if kept_some else 3
        return 1 if "refusal" in failure else 2

    return min(failures, key=rank)


def make_environment(request: dict[str, Any]) -> Any:
    """MiniJinja, set up as `transformers` sets up Jinja, and with what LiteRT-LM adds."""
    import minijinja

    # LiteRT-LM takes an undefined value for none, and its converter relies on that: it writes m['x'] for m.get('x').
    tests = {"none": lambda value: value is None} if request["is_litert_lm"] else {}
    return minijinja.Environment(
        filters={"tojson": tojson, "lstrip": str.lstrip, "rstrip": str.rstrip},
        tests=tests,
        globals={"raise_exception": raise_exception, "strftime_now": time.strftime},
        fuel=request["steps"],
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=request["is_litert_lm"],
        debug=False,
    )


def answer(request: dict[str, Any]) -> Answer:
    """Render the request's messages with its template."""
    try:
        environment = make_environment(request)
    except ImportError:
        return {"missing": "minijinja"}
    limit_resources(request["memory"], request["seconds"])
    source = for_minijinja(request["template"])

    def render(messages: list[Message]) -> Answer:
        try:
            text = environment.render_str(source, "template", **request["variables"] | {"messages": messages})
        except TemplateRefusal as refusal:
            return {"refusal": str(refusal)[:MAX_QUOTED]}
        except Exception as error:
            if getattr(error, "kind", "") == "OutOfFuel":
                return {"error": f"it takes over {request['steps']:,} steps"}
            return {"error": str(error)[:MAX_QUOTED] or repr(error)}
        if len(text) > request["length"]:
            return {"error": f"it wrote {len(text):,} characters"}
        return {"text": text}

    return render_whole(render, request)


if __name__ == "__main__":
    sys.path[:] = json.loads(sys.stdin.readline())
    with suppress(ImportError):  # which the answer reports
        __import__("minijinja")  # now, as the request may be a while in coming
    json.dump(answer(json.loads(sys.stdin.readline())), sys.stdout)
