"""Checks on labels as people type them."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from catglm.messages import DataWarning, listing, warn

_NUMBER = re.compile(
    r"[\s<>~+\-\u2212$\u20ac\u00a3(]*[.,]?\d[\d\s.,']*([eE][+-]?\d+)?[\s%$\u20ac\u00a3)]*"
)
_UNIT = re.compile(r"(?<=\d)\D+$")
# More distinct numbers than this are a measurement, not a set of codes.
_MOST_CODES = 12
_MOST_DECIMAL_CODES = 5


def warn_of_lookalikes(name: str, labels: Sequence[Any]) -> None:
    """Warn of labels that are blank, or differ only in case or spacing."""
    spellings = defaultdict(list)
    for label in labels:
        spellings[" ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())].append(
            label
        )
    if alike := [group for group in spellings.values() if len(group) > 1]:
        warn(
            f"{name} has labels that differ only in case or spaces, and each is treated as its "
            f"own level: {listing(alike, 5)}. Clean them (.str.strip().str.lower()), or make the "
            "column a Categorical if they really differ.",
            DataWarning,
        )
    if "" in spellings:
        warn(
            f"{name} has a blank label, {spellings[''][0]!r}, which is treated as a level. If it "
            "means missing, replace it by None.",
            DataWarning,
        )


def refuse_numbers_as_text(name: str, labels: Sequence[Any]) -> None:
    """Raise a ValueError if the labels are really a measurement."""
    texts = [str(label)[:40] for label in labels]
    units = Counter(match[0] for text in texts if (match := _UNIT.search(text)))
    unit = max(units, key=units.__getitem__, default="")
    numbers = [
        label for label, text in zip(labels, texts) if _NUMBER.fullmatch(text.removesuffix(unit))
    ]
    decimals = any(re.search(r"\d[.,]\d", str(label)) for label in numbers)
    if len(numbers) > max(len(labels) / 2, _MOST_DECIMAL_CODES if decimals else _MOST_CODES):
        others = set(labels).difference(numbers)
        beside = f", beside {listing(sorted(others, key=str), 3)}" if others else ""
        raise ValueError(
            f"{name} is text, but holds {len(numbers):,} different numbers, such as "
            f"{numbers[0]!r}{beside}. Convert it (pd.to_numeric, or decimal= and na_values= in "
            f"read_csv), or write C({name}) if each value is a level."
        )
