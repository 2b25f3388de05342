"""`flatlite generate`: what does the language model answer?"""

import gc
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from json import loads
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from flatlite.base.errors import ArgumentError
from flatlite.base.integers import ceil_div
from flatlite.base.text import decode_lines
from flatlite.tools import options
from flatlite.tools.loading import precision_notes
from flatlite.tools.terminal import prose, report, time_text
from flatlite.tools.writing import to_json

if TYPE_CHECKING:
    from flatlite.generation import Reply, ReplyStream

Messages = list[dict[str, str]]

GC_THRESHOLD = 100_000  # loading makes many objects, and no garbage worth the collector's time
# In any case, as Python and Jinja spell them too: the text "False" would count as true.
CONSTANTS = {"true": True, "false": False, "none": None, "null": None}
CUT_SHORT = {"max_tokens": "; cut short by --max-tokens", "cache_full": "; cut short, as the model's cache is full"}


def generate(
    model: Annotated[str, Argument(metavar="MODEL", help="A .litertlm or .task file, or a .tflite with --tokenizer.")],
    prompt: Annotated[
        str | None, Argument(metavar="[PROMPT]", help="The text, or - for standard input. With none, a conversation.")
    ] = None,
    tokenizer: Annotated[
        str | None, Option(metavar="PATH", help="A checkpoint's folder, a tokenizer.json or a SentencePiece model.")
    ] = None,
    system: Annotated[str | None, Option(metavar="TEXT", help="Instructions that open the conversation.")] = None,
    raw: Annotated[bool, Option("--raw", help="Continue the prompt as it is, with no chat template.")] = False,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="A variable of the chat template, such as enable_thinking=false."),
    ] = None,
    stop: Annotated[list[str] | None, Option(metavar="TEXT", help="End the answer before this text.")] = None,
    max_tokens: Annotated[int | None, Option(metavar="N", min=1, help="End a reply after this many tokens.")] = None,
    temperature: Annotated[
        float | None, Option(metavar="T", min=0, help="By default 0, which is greedy; 1 with the next three.")
    ] = None,
    top_k: Annotated[int | None, Option(metavar="K", min=1, help="Sample among the K likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, Option(metavar="P", max=1, callback=options.positive, help="Sample among those that add up to P.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", min=0, help="Sample the same way each time.")] = None,
    repetition_penalty: Annotated[
        float | None, Option(metavar="R", callback=options.positive, help="Above 1, avoid tokens that have occurred.")
    ] = None,
    json: options.Json = False,
    threads: options.Threads = 4,
    precision: options.Precision = "float32",
) -> int:
    """Answer a prompt with a language model, or hold a conversation.

    The answer goes to standard output as it is written. The model's thinking and the speed go to standard error.

    \b
    Examples:
      flatlite generate model.litertlm "What is the capital of France?"
      flatlite generate model.litertlm --temperature 0.7 --seed 1
      flatlite generate model.tflite "Once upon a time" --tokenizer checkpoint/ --raw --max-tokens 50
    """
    from flatlite.generation import TextGenerator

    if raw and (prompt is None or system is not None):
        raise ArgumentError("--raw continues one text as it is, so give a PROMPT and no --system")
    variables = dict(map(_variable, settings or []))
    if prompt == "-":
        prompt = "\n".join(_piped_lines())
    elif prompt is not None:
        prompt = _as_typed(prompt)
    gc.set_threshold(GC_THRESHOLD)
    generator = TextGenerator(model, tokenizer, num_threads=threads, precision=precision)
    for note in precision_notes(precision):
        report(note)

    def answer(messages: Messages) -> str:
        """Generate a reply, print it, and return its answer."""
        pieces = generator.stream(
            messages[0]["content"] if raw else messages,
            max_tokens=max_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            seed=seed,
            raw=raw,
            variables=variables,
            stop=[_as_typed(text) for text in stop or []],
            repetition_penalty=repetition_penalty,
        )
        if json:
            list(pieces)
        else:
            _print_pieces(pieces)
        reply = pieces.reply
        assert reply is not None
        if json:
            print(to_json(asdict(reply)), flush=True)
        else:
            report(_speed_line(reply))
        return reply.text

    opening = [] if system is None else [{"role": "system", "content": system}]
    if prompt is None:
        _converse(answer, opening)
    else:
        answer([*opening, {"role": "user", "content": prompt}])
    return 0


def _as_typed(argument: str) -> str:
    """An argument without the blank that kept a negative number from being an option."""
    return re.sub(r"^ (?=-\.?\d)", "", argument)


def _variable(setting: str) -> tuple[str, Any]:
    """The name and value of a `--set`. A value is JSON if it can be, and otherwise text."""
    name, equals, value = setting.partition("=")
    if not equals or not name.isidentifier():
        raise ArgumentError(f"--set takes NAME=VALUE, such as enable_thinking=false, not {setting!r}")
    if value.lower() in CONSTANTS:
        return name, CONSTANTS[value.lower()]
    try:
        return name, loads(value)
    except (ValueError, RecursionError):
        return name, value


def _print_pieces(pieces: "ReplyStream") -> None:
    """Print the answer on standard output and the thinking on standard error, and end the line of each."""
    was_thinking = False
    for piece in pieces:
        if was_thinking and not piece.is_thinking:
            report("")
        was_thinking = piece.is_thinking
        print(prose(piece.text), end="", file=sys.stderr if piece.is_thinking else sys.stdout, flush=True)
    if was_thinking:
        report("")
    print(flush=True)


def _converse(answer: Callable[[Messages], str], opening: Messages) -> None:
    """Answer each line of standard input, in the light of the earlier ones. `opening` always comes first."""
    from flatlite.generation.generator import PromptTooLongError

    history: Messages = []
    lines = _typed_lines() if sys.stdin.isatty() else _piped_lines()
    for line in filter(str.strip, lines):
        question = {"role": "user", "content": line}
        while True:
            try:
                reply = answer([*opening, *history, question])
                break
            except PromptTooLongError:
                if not history:
                    raise
                _forget_older_half(history)
        history += [question, {"role": "assistant", "content": reply}]


def _forget_older_half(history: Messages) -> None:
    """Make room in the KV cache. Half of the exchanges go at once, since what remains must be prefilled again."""
    exchanges = len(history) // 2
    forgotten = 2 * ceil_div(exchanges, 2)
    report(f"the oldest {forgotten} messages are left out, as the model's cache is full")
    del history[:forgotten]


def _piped_lines() -> Iterator[str]:
    """The lines of standard input as they come, since another program may wait for each reply."""
    with open(sys.stdin.fileno(), "rb", closefd=False) as source:
        for line in decode_lines(source):
            yield line.removesuffix("\n")


def _typed_lines() -> Iterator[str]:
    """The lines that a person types at the terminal."""
    with suppress(ImportError):
        import readline  # noqa: F401  (gives `input` its editing keys)
    end_key = "Ctrl-Z" if sys.platform == "win32" else "Ctrl-D"
    report(f"Type a message, or {end_key} to end.")
    with suppress(EOFError):
        while True:
            yield input("> " if sys.stdout.isatty() else "")
    report("")


def _speed_line(reply: "Reply") -> str:
    """How many tokens the prompt and the reply had, how long they took, and whether the reply was cut short."""
    new_tokens = reply.prompt_tokens - reply.cached_tokens
    noun = "token" if len(reply.tokens) == 1 else "tokens"
    rate = f", {reply.tokens_per_second:.1f} a second" if reply.tokens_per_second else ""
    return (
        f"prompt: {new_tokens:,} new tokens in {time_text(reply.first_token_seconds)}; "
        f"reply: {len(reply.tokens):,} {noun}{rate}{CUT_SHORT.get(reply.stop_reason, '')}"
    )
