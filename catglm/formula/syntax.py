"""Read a formula's text for what patsy cannot: random terms, and faults that it would misreport."""

from __future__ import annotations

import re
import tokenize
from collections.abc import Iterable
from typing import NamedTuple

from patsy import Origin, PatsyError

from catglm import limits
from catglm.formula.patsy_internals import python_tokenize
from catglm.messages import DataWarning, warn

WRAPPERS = ("global", "local", "stereotype")
_OPERATORS = ("", "~", "+", "-", "*", "/", ":", "(", "|")
_JOINED = re.compile(r"[\w)] ?[-+*/:] ?[\w(]")
_STRING = re.compile(r"'[^']*'|\"[^\"]*\"")
_LONE_BAR = (
    "'|' does not split a formula into parts. For mlogit's 'cost | income | time', write "
    "'cost + income + time:alt', with alt the alternative's column: a case's variable is local by "
    "itself. A random effect needs brackets, (1 | g), and a logical or needs I(a | b)."
)


class FormulaError(PatsyError, ValueError):
    """A fault in a formula. It prints a caret under the place."""

    def __reduce__(self) -> tuple[type[FormulaError], tuple[str]]:
        # patsy's origins refuse to be pickled, so the caret travels as text.
        return FormulaError, (str(self),)


class Bar(NamedTuple):
    """Where a random term's bar starts and ends, and where its closing bracket stands."""

    start: int
    end: int
    close: int


def _bars(text: str) -> dict[int, Bar]:
    opened: list[tuple[Origin, bool]] = []  # Each bracket, and whether it holds terms or Python.
    bars: dict[int, Bar] = {}
    previous = ""
    for _, token, origin in python_tokenize(text):
        among_terms = not opened or opened[-1][1]
        if token == "^":
            raise FormulaError(
                "'^' is not a power in Python. Write I(x**2) for a square, or (a + b)**2 for all "
                "two-way interactions.",
                origin,
            )
        if token in ("(", "[", "{"):
            groups_terms = token == "(" and previous in (*_OPERATORS, *WRAPPERS)
            opened.append((origin, among_terms and groups_terms))
            if len(opened) > limits.NESTING:
                raise FormulaError(f"Brackets nest more than {limits.NESTING} deep.", origin)
        elif token in (")", "]", "}"):
            if not opened:
                raise FormulaError("This bracket closes nothing.", origin)
            if (start := opened.pop()[0].end) in bars:
                bars[start] = bars[start]._replace(close=origin.start)
        elif token == "|" and among_terms:
            if not opened:
                raise FormulaError(_LONE_BAR, origin)
            bar = bars.setdefault(opened[-1][0].end, Bar(origin.start, origin.start, 0))
            if bar.end != origin.start or origin.end - bar.start > len("||"):
                raise FormulaError("A random term has one '|' or '||', as in (1 | g).", origin)
            bars[opened[-1][0].end] = bar._replace(end=origin.end)
        previous = token
    if opened:
        raise FormulaError("This bracket is never closed.", opened[-1][0])
    return bars


def _unclosed_bracket(text: str) -> Origin:
    opened = []
    for position, character in enumerate(text):
        if character in "([{":
            opened.append(position)
        elif character in ")]}" and opened:
            opened.pop()
    return Origin(text, opened[-1], opened[-1] + 1) if opened else Origin(text, 0, len(text))


def scan(text: str) -> dict[int, Bar]:
    """Refuse what patsy would misread or report badly. Find random terms, by where they start."""
    try:
        return _bars(text)
    except PatsyError as error:
        raise FormulaError(error.message, error.origin) from None
    except (tokenize.TokenError, SyntaxError, AssertionError, ValueError, SystemError):
        raise FormulaError(
            "A bracket or quote is unmatched, or a character is out of place.",
            _unclosed_bracket(text),
        ) from None


def check_bare_names(text: str, columns: Iterable[str]) -> None:
    """Refuse a column such as pre-post written bare, which would be read as an operation."""
    if not isinstance(text, str) or not _JOINED.search(text):
        return
    bare = _STRING.sub(lambda match: " " * len(match[0]), text)
    for name in (name for name in columns if name in bare and _JOINED.search(name)):
        if match := re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", bare):
            message = (
                f"{name} is read as an operation, but the data have a column of that name. Write "
                f"Q({name!r}) for the column, or space the operation differently."
            )
            if "-" in name:
                raise FormulaError(message, Origin(text, *match.span()))
            warn(message, DataWarning)


def quoting_hint(origin: Origin) -> str:
    """Suggest Q() if the fault lies in something that could be a name, such as IL-6."""
    for match in re.finditer(r"\w+(?:[-/]\w+)+", origin.code):
        if match.start() < origin.end and origin.start < match.end():
            return f" If {match[0]} is the name of a column, write Q({match[0]!r})."
    return ""
