"""Checks on labels as people type them."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from catglm.data.columns import Label
from catglm.messages import DataWarning, listing, warn

_NUMBER = re.compile(
    r"[\s<>~+\-\u2212$\u20ac\u00a3(]*[.,]?\d[\d\s.,']*([eE][+-]?\d+)?[\s%$\u20ac\u00a3)]*"
)
_PLAIN = re.compile(r"-?[0-9]+\.?[0-9]*")
_UNIT = re.compile(r"(?<=\d)\D+$")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}([,'\s.])\d{3}(?!\d)")
_MISSING_MARK = re.compile(
    r"[.?*_\-\u2013\u2014]*|\.[a-z]|#?n[./]?a\.?|nan|<na>|null|missing|#(div/0|value|num|ref)!"
    r"|refused|unknown|don'?t know|dk|no answer|not applicable"
)
_OPEN_END = re.compile(
    r"\d\s*\+|^[<>\u2264\u2265]|\b(or|and|under|over|than)\b.*\d|\d.*\b(or|and)\b"
)
# More distinct numbers than this are a measurement, not a set of codes.
_MOST_CODES = 12
_MOST_DECIMAL_CODES = 5
# Cyrillic and Greek letters, and punctuation, that most fonts draw as the Latin ones.
_TWINS = str.maketrans(
    "\u0430\u0435\u043e\u0440\u0441\u0445\u0443\u0410\u0412\u0415\u041a\u041c\u041d\u041e\u0420"
    "\u0421\u0422\u0425\u03bf\u039f\u2010\u2011\u2212\u2013\u2019",
    "aeopcxyABEKMHOPCTXoO----'",
)


def _as_printed(label: Label) -> str:
    text = str(label)
    if text.isascii() and text.isprintable():
        return text
    visible = (c for c in text if c.isspace() or unicodedata.category(c) not in ("Cf", "Cc"))
    return unicodedata.normalize("NFKC", "".join(visible)).translate(_TWINS)


def _as_read(label: Label) -> str:
    return " ".join(_as_printed(label).casefold().split())


def _clashes(labels: Sequence[Label], key: Callable[[Label], str]) -> list[list[Label]]:
    spellings = defaultdict(list)
    for label in labels:
        spellings[key(label)].append(label)
    return [group for group in spellings.values() if len(group) > 1]


def spelled_alike(labels: Sequence[Label], known: Sequence[Label]) -> str:
    """Point out the first label that only seems to be a known one, if there is any."""
    by_reading = {_as_read(label): label for label in known}
    for label in labels:
        if (twin := by_reading.get(_as_read(label))) is not None:
            return f" {label!a} is not spelled as {twin!a} is."
    return ""


def warn_of_lookalikes(name: str, labels: Sequence[Label], declared: bool = False) -> None:
    """Warn of labels that print alike; unless declared, also of blanks, case and spacing."""
    if not any(isinstance(label, str) for label in labels):
        return
    if len(set(map(_as_read, labels)) - {""}) == len(labels):
        return
    if twins := _clashes(labels, _as_printed):
        warn(
            f"{name} has labels that print alike, and each is treated as its own level: "
            f"{', '.join(map(ascii, twins[:5]))}. Give them one spelling, with .replace() or "
            ".str.normalize('NFKC').",
            DataWarning,
        )
    if declared:
        return
    if alike := [
        group for group in _clashes(labels, _as_read) if len(set(map(_as_printed, group))) > 1
    ]:
        warn(
            f"{name} has labels that differ only in case or spaces, and each is treated as its "
            f"own level: {listing(alike, 5)}. Clean them (.str.strip().str.lower()), or make the "
            "column a Categorical if they really differ.",
            DataWarning,
        )
    if blanks := [label for label in labels if not _as_printed(label).strip()]:
        warn(
            f"{name} has a blank label, {blanks[0]!a}, which is treated as a level. If it means "
            "missing, replace it by None.",
            DataWarning,
        )


def missing_marks(labels: Sequence[Label]) -> list[Label]:
    """List the marks such as '.' or 'NA', if all the other labels, two or more, are numbers."""
    marks = []
    for label in labels:
        if _MISSING_MARK.fullmatch(text := str(label).strip().lower()):
            marks.append(label)
        elif not _NUMBER.fullmatch(text[:40]):
            return []
    return marks if len(labels) - len(marks) > 1 else []


def _conversion(numbers: Sequence[Label]) -> str:
    texts = list(map(str, numbers))
    grouped = [match[1] for text in texts if (match := _THOUSANDS.search(text))]
    # A mark is for thousands only if three digits follow it everywhere.
    for mark in dict.fromkeys(grouped):
        stray = any(re.search(rf"{re.escape(mark)}(?!\d{{3}}(?!\d))\d", text) for text in texts)
        if not stray and (mark != "." or any("," in text for text in texts)):
            decimal = " and decimal=','" if mark == "." else ""
            return f"thousands={mark!r}{decimal} in read_csv"
    if any(re.search(r"\d,\d", text) for text in texts):
        return "decimal=',' in read_csv"
    return "pd.to_numeric, or na_values= in read_csv"


def check_numbers_as_text(name: str, labels: Sequence[Label], declared: bool = False) -> None:
    """Refuse labels that are really a measurement, and warn of those that may be."""
    if not any(isinstance(label, str) for label in labels):
        return
    texts = [str(label)[:40] for label in labels]
    if sum(1 for text in texts if _NUMBER.match(text)) < 2:
        return
    units = Counter(match[0] for text in texts if (match := _UNIT.search(text)))
    unit = "" if declared else max(units, key=units.__getitem__, default="")
    numeric = [bool(_NUMBER.fullmatch(t) or _NUMBER.fullmatch(t.removesuffix(unit))) for t in texts]
    numbers = [label for label, is_number in zip(labels, numeric) if is_number]
    others = [label for label, is_number in zip(labels, numeric) if not is_number]
    if len(numbers) < 2 or (declared and not others and not missing_marks(labels)):
        return
    beside = f", beside {listing(others, 3)}" if others else ""
    example = next((label for label in numbers if not _PLAIN.fullmatch(str(label))), numbers[0])
    found = f"{name} is text, but holds {len(numbers):,} different numbers, such as {example!r}"
    or_declare = "" if others or declared else ", or make it a Categorical,"
    keep = f"write C({name}){or_declare} if each value is a level."
    decimals = any(re.search(r"\d[.,]\d", str(label)) for label in numbers)
    many = len(numbers) > max(len(labels) / 2, _MOST_DECIMAL_CODES if decimals else _MOST_CODES)
    marked = bool(missing_marks(labels))
    # read_stata leaves the values that have no label as numbers among the labels.
    labelled = bool(others) and not isinstance(numbers[0], str)
    if labelled and declared and len(numbers) > len(others):
        remedy = "Replace the labels by numbers (convert_categoricals=False in read_stata)"
    else:
        remedy = f"Convert it ({_conversion(numbers)})"
    if many or (marked and not declared):
        raise ValueError(f"{found}{beside}. {remedy}, or {keep}")
    open_ended = not declared and any(_OPEN_END.search(text.lower()) for text in texts)
    if marked or (len(numbers) > max(2, len(others)) and (labelled or open_ended)):
        warn(f"{found}{beside}, and is treated as a factor. {remedy}, or {keep}", DataWarning)
