"""Regular expressions. RE2 runs them, as in TensorFlow: unlike Python's `re`, it never backtracks."""

import re
from collections.abc import Iterator
from typing import Any

from flatlite.base.arrays import Array
from flatlite.base.errors import OpError
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.flex.string_arrays import Text, check_text, each_string, only_string, raw, string_vector, texts
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op

MAX_PATTERN_LENGTH = 2**16  # RE2 bounds the program, but not the parsed pattern that comes before it
WORK_PER_STEP = 256  # multiply-adds that take as long as one instruction of RE2's slowest engine

_CHARACTER = re.compile(
    rb"(?s)(?:[\xc2-\xdf]|\xe0[\xa0-\xbf]|(?:[\xe1-\xef]|\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])"
    rb"[\x80-\xbf])[\x80-\xbf]|.?"
)
_REWRITE_PART = re.compile(rb"\\(\d)|\\(\\)|([^\\]+)|.")


@foreign_op("FlexStaticRegexFullMatch", types="string")
def static_regex_full_match(x: Spec, *, context: Context, pattern: Text) -> Prepared:
    return _full_match(context, x, raw(pattern))


@foreign_op("FlexRegexFullMatch", types="string")
def regex_full_match(x: Spec, pattern: Spec, *, context: Context) -> Prepared:
    return _full_match(context, x, only_string(pattern, "pattern"))


@foreign_op("FlexStaticRegexReplace", types="string")
def static_regex_replace(
    x: Spec, *, context: Context, pattern: Text, rewrite: Text, replace_global: bool = True
) -> Prepared:
    return _replace(context, x, raw(pattern), raw(rewrite), replace_global)


@foreign_op("FlexRegexReplace", types="string")
def regex_replace(x: Spec, pattern: Spec, rewrite: Spec, *, context: Context, replace_global: bool = True) -> Prepared:
    return _replace(context, x, only_string(pattern, "pattern"), only_string(rewrite, "rewrite"), replace_global)


def _full_match(context: Context, x: Spec, pattern: bytes) -> Prepared:
    regex = _compiled(context, pattern, captures=False)
    return each_string(context, lambda text: bool(regex.fullmatch(_searchable(context, regex, text))), x, bool)


def _replace(context: Context, x: Spec, pattern: bytes, rewrite: bytes, everywhere: bool) -> Prepared:
    """A rewrite ends at an unknown escape. One that names a group that is not there changes nothing."""
    require(len(rewrite) <= MAX_PATTERN_LENGTH, f"the rewrite has {len(rewrite):,} bytes, over {MAX_PATTERN_LENGTH:,}")
    parts = [int(n) if n else slash or plain or None for n, slash, plain in _REWRITE_PART.findall(rewrite)]
    last_group = max((part for part in parts if isinstance(part, int)), default=0)
    regex = _compiled(context, pattern, captures=last_group > 0)
    if last_group > regex.groups or (None in parts and not everywhere):
        return each_string(context, bytes, x)
    known = [part for part in parts[: [*parts, None].index(None)] if part is not None]

    def pieces(text: bytes) -> Iterator[bytes | memoryview]:
        view, copied = memoryview(text), 0
        for match in _matches(context, regex, text):
            yield view[copied : match.start()]
            yield from (view[slice(*match.span(part))] if isinstance(part, int) else part for part in known)
            copied = match.end()
            if not everywhere:
                break
        yield view[copied:]

    def replaced(strings: Array) -> Iterator[bytes]:
        total = 0
        for text in texts(context, strings):
            result = bytearray()
            for piece in pieces(text):
                check_text(context, strings.size, total := total + len(piece))
                result += piece
            yield bytes(result)

    return Prepared(Formula(lambda strings, *_: string_vector(replaced(strings)).reshape(x.shape)), [x])


def _matches(context: Context, regex: Any, text: bytes) -> Iterator[Any]:
    """Unlike Python's, with no empty match where another ended, or inside a character."""
    at, last_end = 0, -1
    _searchable(context, regex, text)
    while at <= len(text) and (match := regex.search(text, at)):
        context.check_time()
        if match.end() == last_end:
            at += len(_CHARACTER.findall(text, at, at + 4)[0]) or 1
        else:
            yield match
            at = last_end = match.end()


def search_work(regex: Any, text: bytes) -> int:
    """One search cannot be interrupted. At worst it runs the whole program, and copies each group, for each byte."""
    return int(len(text) * regex.programsize * (WORK_PER_STEP + 16 * regex.groups))


def _searchable(context: Context, regex: Any, text: bytes) -> bytes:
    context.limits.check("op_work", search_work(regex, text), "its search")
    return text


def _compiled(context: Context, pattern: bytes, captures: bool) -> Any:
    regex = compile_pattern(pattern, captures)
    context.limits.check("tensor_bytes", 32 * regex.programsize * regex.groups, "its search")
    return regex


def compile_pattern(pattern: bytes, captures: bool) -> Any:
    """Compile a model's regular expression with RE2, whose searches take linear time."""
    try:
        import re2
    except ImportError:
        raise OpError(
            "a regular expression needs RE2, which flatlite installs only where it has a wheel, and so not on a "
            "free-threaded or 32-bit Python: use an ordinary 64-bit one, or compile it with pip install google-re2"
        ) from None
    require(len(pattern) <= MAX_PATTERN_LENGTH, f"the pattern has {len(pattern):,} bytes, over {MAX_PATTERN_LENGTH:,}")
    options = re2.Options()
    options.log_errors, options.never_capture = False, not captures
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0][:80].decode(errors="replace")
        raise OpError(f"RE2 refuses the pattern {pattern[:80]!r}: {reason}") from None
