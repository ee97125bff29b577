"""The table of parameters, which names, tests and summaries read."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

SLOPES = ("global", "local", "stereotype")


def qualified(node: str | None, name: str) -> str:
    """Prefix a name by its tree node, if it has one."""
    return name if node is None else f"{node}.{name}"


def marked(effect: str, name: str) -> str:
    """Prefix the name of a scale term or column, which may be in the location too."""
    return f"scale.{name}" if effect == "scale" else name


class ModelTerm(NamedTuple):
    """A term of a model: its factors' codes, its effect ("scale" included) and its node."""

    factors: tuple[str, ...]
    effect: str
    node: str | None = None

    @property
    def label(self) -> str:
        """The term's name in tables."""
        return qualified(self.node, marked(self.effect, ":".join(self.factors)))

    def contains(self, other: ModelTerm) -> bool:
        """Tell whether this is an interaction that includes the other term."""
        same_side = (self.effect == "scale") == (other.effect == "scale")
        return self.node == other.node and same_side and set(self.factors) > set(other.factors)


class Parameter(NamedTuple):
    """One row of the table of parameters.

    `effect` is "intercept", "global", "local", "stereotype", "phi", "scale" or "shape".
    """

    name: str
    effect: str
    term: tuple[str, ...] = ()
    column: str | None = None
    category: Any = None
    node: str | None = None

    @property
    def model_term(self) -> ModelTerm:
        """The term that the parameter belongs to."""
        return ModelTerm(self.term, self.effect, self.node)


def positions_by_column(
    parameters: Sequence[Parameter], terms: Collection[ModelTerm]
) -> list[list[int]]:
    """For each column of these terms, list where its coefficients are."""
    columns: dict[tuple[str | None, str | None], list[int]] = {}
    for position, parameter in enumerate(parameters):
        if parameter.model_term in terms:
            columns.setdefault((parameter.node, parameter.column), []).append(position)
    return list(columns.values())


class Shift(NamedTuple):
    """A unit rise in a variable adds `factor` times parameter `slope` to parameter `intercept`."""

    intercept: int
    slope: int
    factor: float
