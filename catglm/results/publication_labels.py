"""The words for a model's columns in a printed table: a variable, and a level of it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from catglm.formula.encoder import Part
from catglm.formula.factors import Factor
from catglm.inference.effects.outcomes import written

_SPLINE = re.compile(r"(bs|cr|cc|te)\(")
_CONDITION = re.compile(r"(?:(?<=where )|(?<= and ))(.+?) = (.+?)(?= and |$)")
_TIMES = " \N{MULTIPLICATION SIGN} "


def _plain(code: str) -> str:
    """Drop the parts of an expression that only Python needs."""
    code = re.sub(r"""\bQ\((['"])(.*?)\1\)""", r"\2", code)
    return re.sub(r"\bnp\.", "", re.sub(r"^I\((.*)\)$", r"\1", code))


@dataclass(frozen=True)
class Wording:
    """A model's factors by code, and the user's own labels for variables and levels."""

    factors: Mapping[str, Factor]
    labels: Mapping[object, str]

    def own(self, name: object) -> str:
        """Return the user's label for a variable or a level, or else its name."""
        return str(self.labels.get(name, written(name)))

    def value(self, text: str) -> str:
        """Name a value that has been written out, and round it if it is a long decimal."""
        own = {written(name): label for name, label in self.labels.items()}
        if text not in own and (number := re.fullmatch(r"\(?(-?\d+\.\d{3,})\)?", text)):
            return f"{float(number[1]):.4g}"
        return str(own.get(text, text))

    def _condition(self, match: re.Match[str]) -> str:
        code, value = match.groups()
        name = self._factor(code) if code in self.factors else code
        return f"{'the spline of ' * bool(_SPLINE.match(code))}{name} = {self.value(value)}"

    def remark(self, text: str) -> str:
        """Put the labels into a remark such as ", where np.sqrt(week) = 0 and arm = placebo"."""
        return _CONDITION.sub(self._condition, text.replace(", for a unit of this contrast", ""))

    def _factor(self, code: str) -> str:
        factor = self.factors[code]
        variables = factor.program.variables
        if code in self.labels:
            return self.own(code)
        if variables and factor.program.source is None:
            return self.own(variables[0])
        if _SPLINE.match(code):
            return _TIMES.join(map(self.own, variables))
        # A variable keeps its label inside an expression such as log(income).
        names = "|".join(map(re.escape, variables)) or "$^"
        return re.sub(rf"(?<![\w.])({names})(?![\w(])", lambda m: self.own(m[0]), _plain(code))

    def variable(self, term: tuple[str, ...]) -> str:
        """Name a term."""
        return _TIMES.join(map(self._factor, term))

    def _part(self, part: Part) -> str:
        factor = self.factors[part.factor]
        if factor.width:
            kind = "spline" if _SPLINE.match(part.factor) else "column"
            return f"{kind} {part.column + 1}" if factor.width > 1 else ""
        coding = factor.coding(part.full)
        if coding.contrasts is None:
            return self.own(factor.levels[coding.level(part.column)])
        return f"contrast {coding.suffixes[part.column].strip('[].')}"

    def level(self, parts: tuple[Part, ...]) -> str:
        """Name one column of a term."""
        return _TIMES.join(filter(None, map(self._part, parts)))

    def reference(self, parts: tuple[Part, ...]) -> str | None:
        """Name the level that a factor's column is compared with, if it is one factor's."""
        factor = self.factors[parts[0].factor]
        if len(parts) > 1 or factor.width:
            return None
        coding = factor.coding(parts[0].full)
        if coding.baseline is None or coding.contrasts is not None:
            return None
        return self.own(factor.levels[coding.baseline])
