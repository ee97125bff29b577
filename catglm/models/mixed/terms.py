"""The random terms of a model: its grouping factors, their effects, and their parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.integration.dispersion import Dispersion
from catglm.data.columns import Coded, Column, Table
from catglm.formula.encoder import Encoder, Regressor
from catglm.formula.expressions import Program
from catglm.inference.parameters import Parameter

INTERCEPT = "Intercept"
# The table's column that tells apart the copies of a group in a bootstrap sample.
COPY = "(copy)"


def _numbered(column: Column) -> tuple[Array, pd.Index]:
    """Number the labels that occur, in their order."""
    if not isinstance(column, Coded):
        codes, labels = pd.factorize(np.asarray(column), sort=True)
        return codes, pd.Index(labels)
    codes, used = pd.factorize(column.codes, sort=True)
    return codes, pd.Index([column.levels[i] for i in used.tolist()], tupleize_cols=False)


@dataclass(frozen=True, eq=False)
class Grouping:
    """A grouping factor: what stands to the right of a bar. It may cross several expressions."""

    programs: tuple[Program, ...]

    @property
    def name(self) -> str:
        """The factor as the formula spells it."""
        return ":".join(program.expression.code for program in self.programs)

    @property
    def variables(self) -> list[str]:
        """The columns that it reads."""
        return list(dict.fromkeys(name for p in self.programs for name in p.variables))

    def present(self, table: Table) -> Array:
        """Mark the rows whose group is given."""
        present = np.full(len(table), all(name in table.columns for name in self.variables))
        for name in self.variables:
            if isinstance(column := table.columns.get(name), Coded):
                present &= column.codes >= 0
        return present

    def numbered(self, table: Table) -> tuple[Array, list[pd.Index]]:
        """Return each row's group, and each group's label in each expression."""
        parts = [_numbered(program.evaluate(table)) for program in self.programs]
        others = [codes for codes, _ in parts[1:]]
        others += [np.asarray(table.columns[COPY])] if COPY in table.columns else []
        groups = parts[0][0]
        for codes in others:
            groups = pd.factorize(groups * (codes.max(initial=0) + 1) + codes, sort=True)[0]
        examples = np.zeros(groups.max(initial=-1) + 1, np.intp)
        examples[groups] = np.arange(len(groups))
        return groups, [labels.take(codes[examples]) for codes, labels in parts]

    def numbers(self, table: Table) -> Array:
        """Number each row's group. A row without one is a group of its own."""
        present = self.present(table)
        if present.all():
            return self.numbered(table)[0]
        numbers = np.cumsum(~present) - 1
        if present.any():
            own = self.numbered(table.take(np.flatnonzero(present)))[0]
            numbers[present] = own + numbers[-1] + 1
        return numbers


class Effects(NamedTuple):
    """One random term, coded.

    Attributes
    ----------
    factor : int
        The position of its grouping factor.
    regressors : tuple of Regressor
        Its columns, after any intercept.
    local : bool
        Whether each column has an effect in each equation.
    spelling : str
        The term as a formula gives it.
    """

    factor: int
    intercept: bool
    regressors: tuple[Regressor, ...]
    local: bool
    correlated: bool
    spelling: str

    @property
    def columns(self) -> list[str]:
        """The names of its columns."""
        return [INTERCEPT] * self.intercept + [regressor.name for regressor in self.regressors]


class Effect(NamedTuple):
    """One effect: its factor, its column among all the random terms', and any equation."""

    name: str
    factor: int
    column: int
    equation: int | None


@dataclass(frozen=True, eq=False)
class RandomPart:
    """All the random terms of a model. There are m columns and d effects.

    Attributes
    ----------
    categories : tuple
        The category of each equation.
    triangle : ndarray (m, m), optional
        The columns are its transpose times working columns, which are orthonormal within each
        correlated term.
    """

    factors: tuple[Grouping, ...]
    terms: tuple[Effects, ...]
    categories: tuple[Any, ...]
    triangle: Array | None = None

    @property
    def regressors(self) -> list[Regressor]:
        """The regressors of all the terms."""
        return [regressor for term in self.terms for regressor in term.regressors]

    @cached_property
    def spans(self) -> list[range]:
        """Each term's columns."""
        ends = accumulate((len(term.columns) for term in self.terms), initial=0)
        return [range(*pair) for pair in pairwise(ends)]

    @cached_property
    def effects(self) -> list[Effect]:
        """The effects, in the order of their standard deviations."""
        local = [(f"[{category}]", j) for j, category in enumerate(self.categories)]
        return [
            Effect(name + suffix, term.factor, column, equation)
            for term, span in zip(self.terms, self.spans)
            for name, column in zip(term.columns, span)
            for suffix, equation in (local if term.local else [("", None)])
        ]

    @cached_property
    def by_factor(self) -> list[Array]:
        """The positions of each factor's effects."""
        factors = np.array([effect.factor for effect in self.effects])
        return [np.flatnonzero(factors == factor) for factor in range(len(self.factors))]

    @cached_property
    def dispersion(self) -> Dispersion:
        """The map between the working parameters, and the standard deviations and correlations."""
        sizes: list[int] = []
        for term in self.terms:
            count = len(term.columns) * (len(self.categories) if term.local else 1)
            sizes += [count] if term.correlated else [1] * count
        if self.triangle is None:
            return Dispersion(tuple(sizes))
        columns = [effect.column for effect in self.effects]
        together = [[a.equation == b.equation for a in self.effects] for b in self.effects]
        mixing = np.linalg.inv(self.triangle)[np.ix_(columns, columns)] * together
        return Dispersion(tuple(sizes), mixing)

    @cached_property
    def parameters(self) -> list[Parameter]:
        """The standard deviations, then the correlations."""
        effects, names = self.effects, [factor.name for factor in self.factors]
        pairs = [(effects[i], effects[j]) for i, j in self.dispersion.pairs]
        return [
            *(Parameter(f"sd.{names[e.factor]}:{e.name}", "sd") for e in effects),
            *(Parameter(f"corr.{names[a.factor]}:{a.name},{b.name}", "corr") for a, b in pairs),
        ]

    def columns(self, encoder: Encoder, table: Table) -> Array:
        """Return the terms' columns, (m, n)."""
        columns = np.ones((self.spans[-1].stop, len(table)))
        for term, span in zip(self.terms, self.spans):
            if term.regressors:
                columns[span[term.intercept :]] = encoder.encode(table, term.regressors)
        return columns

    def working_columns(self, encoder: Encoder, table: Table) -> Array:
        """Return the well-conditioned columns, (m, n)."""
        columns = self.columns(encoder, table)
        return columns if self.triangle is None else np.linalg.inv(self.triangle).T @ columns

    def loadings(self, encoder: Encoder, table: Table) -> Array:
        """Return what a unit of each working effect adds to all equations or each, (d, r, n)."""
        columns = self.working_columns(encoder, table)
        if not any(term.local for term in self.terms):
            return columns[:, None]
        loadings = np.zeros((len(self.effects), len(self.categories), len(table)))
        for own, effect in zip(loadings, self.effects):
            own[effect.equation] = columns[effect.column]
        return loadings

    def numbers(self, table: Table) -> Sequence[Array]:
        """Number each row's group in each factor."""
        return [factor.numbers(table) for factor in self.factors]
