"""The columns of X: chosen on the training rows, and built again on any table."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import patsy
from scipy import sparse

from catglm import limits
from catglm.core import Array
from catglm.core.predictor.columns import Columns, MixedColumns, densified, stack
from catglm.data.columns import Table
from catglm.formula.factors import Factor
from catglm.formula.parser import Term
from catglm.formula.patsy_internals import pick_contrasts_for_term

# Up to this many columns, a factor's dummies are quicker to multiply out than to index.
_FEW_COLUMNS = 12
# But a model with more dummies than this has all its factors indexed, beyond those of two levels.
_MOST_DUMMIES = 128
_LARGEST_VALUE = 1e150


class Part(NamedTuple):
    """One column of one factor. `full` picks a categorical factor's coding."""

    factor: str
    column: int
    full: bool = False


class Regressor(NamedTuple):
    """A column of X: the product of its parts. `term` holds the codes of its term's factors."""

    name: str
    term: tuple[str, ...]
    effect: str
    parts: tuple[Part, ...]


@dataclass(frozen=True, eq=False)
class Encoder:
    """The factors of a model, by their code."""

    factors: dict[str, Factor]

    def _choices(self, code: str, full: bool) -> list[tuple[str, Part]]:
        factor = self.factors[code]
        if not factor.width:
            suffixes = factor.coding(full).suffixes
        else:
            suffixes = [f"[{i}]" for i in range(factor.width)] if factor.width > 1 else [""]
        return [(code + suffix, Part(code, i, full)) for i, suffix in enumerate(suffixes)]

    def regressors(
        self, terms: Sequence[Term], default_effect: str, intercept: bool = True
    ) -> list[Regressor]:
        """Code all terms together, beside an intercept, with patsy's contrasts, names and order."""
        numeric = {code for code, factor in self.factors.items() if factor.width}
        by_numeric_part: dict[frozenset[str], list[Term]] = defaultdict(list)
        # The intercept matters only to the coding of terms with no numeric factor.
        if intercept and any(numeric.isdisjoint(f.code for f in term.factors) for term in terms):
            by_numeric_part[frozenset()].append(Term(()))
        for term in terms:
            by_numeric_part[frozenset(f.code for f in term.factors if f.code in numeric)].append(
                term
            )
        regressors: list[Regressor] = []
        for group in by_numeric_part.values():
            spanned: set[Any] = set()
            for term in sorted(group, key=lambda term: len(term.factors)):
                codes = tuple(factor.code for factor in term.factors)
                for fullness in pick_contrasts_for_term(patsy.Term(codes), numeric, spanned):
                    used = [code for code in codes if code in numeric or code in fullness]
                    choices = [self._choices(code, fullness.get(code, False)) for code in used]
                    if len(regressors) + math.prod(map(len, choices)) > limits.COLUMNS:
                        raise ValueError(
                            f"The term {term.name} takes the model past {limits.COLUMNS:,} "
                            "columns. Is an ID column or a measurement used as a factor?"
                        )
                    for backwards in itertools.product(*reversed(choices)) if used else ():
                        names, parts = zip(*reversed(backwards))
                        regressors.append(
                            Regressor(":".join(names), codes, term.effect or default_effect, parts)
                        )
        return regressors

    def variables(self, regressors: Iterable[Regressor]) -> list[str]:
        """List the columns of the data that these regressors read."""
        codes = dict.fromkeys(part.factor for regressor in regressors for part in regressor.parts)
        return list(dict.fromkeys(name for code in codes for name in self.factors[code].variables))

    def all_variables(self) -> list[str]:
        """List the columns of the data that any factor reads."""
        return list(
            dict.fromkeys(
                name for factor in self.factors.values() for name in factor.program.variables
            )
        )

    def storage(self, regressors: Sequence[Regressor]) -> Storage:
        """Settle how these columns are stored: a wide term by index, and the others in full."""
        groups: dict[tuple[object, ...], list[int]] = defaultdict(list)
        if len(regressors) > _FEW_COLUMNS:
            numeric = {code for code, factor in self.factors.items() if factor.width}
            for position, regressor in enumerate(regressors):
                key = (
                    p if p.factor in numeric else (p.factor, -1, p.full) for p in regressor.parts
                )
                groups[(regressor.effect, *key)].append(position)
        dummies = sum(size for size in map(len, groups.values()) if 1 < size <= _FEW_COLUMNS)
        few = _FEW_COLUMNS if dummies <= _MOST_DUMMIES else 1
        wide = [positions for positions in groups.values() if len(positions) > few]
        if not wide:
            return Storage(self, regressors)
        indexed = np.concatenate(wide)
        dense = np.setdiff1d(np.arange(len(regressors)), indexed)
        return Storage(
            self,
            [regressors[i] for i in dense],
            [self._indexed([regressors[i] for i in positions]) for positions in wide],
            np.argsort(np.concatenate([dense, indexed])),
        )

    def _indexed(self, regressors: Sequence[Regressor]) -> _IndexedTerm:
        contrast, chosen = sparse.eye_array(1, format="csr"), np.zeros(len(regressors), np.intp)
        for place, part in enumerate(regressors[0].parts):
            if not (factor := self.factors[part.factor]).width:
                coding = sparse.csr_array(factor.codings[part.full].matrix).T
                contrast = sparse.kron(contrast, coding, format="csr")
                chosen = chosen * coding.shape[0] + [r.parts[place].column for r in regressors]
        return _IndexedTerm(regressors[0], sparse.csr_array(contrast[chosen]))

    def encode(self, table: Table, regressors: Sequence[Regressor]) -> Array:
        """Return X transposed, (p, n), with every column in full."""
        x = np.empty((len(regressors), len(table)))
        last_use = {
            part.factor: i for i, regressor in enumerate(regressors) for part in regressor.parts
        }
        values: dict[str, Array] = {}
        for index, regressor in enumerate(regressors if len(table) else ()):
            for position, (code, column, full) in enumerate(regressor.parts):
                factor = self.factors[code]
                if code not in values:
                    values[code] = factor.values(table)
                part = values.pop(code) if last_use[code] == index else values[code]
                if not factor.width:
                    part = densified(factor.codings[full].matrix[:, column : column + 1]).take(part)
                elif part.ndim > 1:
                    part = part[:, column]
                with np.errstate(all="ignore"):
                    x[index] = x[index] * part if position else part
        _check_values(x, regressors)
        return x


def _check_values(x: Array, regressors: Sequence[Regressor]) -> None:
    if x.size and not -_LARGEST_VALUE < x.min() <= x.max() < _LARGEST_VALUE:
        bad = ~(np.abs(x) < _LARGEST_VALUE)
        index = int(bad.any(axis=1).argmax())
        raise ValueError(
            f"The term {':'.join(regressors[index].term)} is infinite, or too large to square, "
            f"at {bad[index].sum():,} rows (a log of 0? a division by 0?). Change the term, "
            "or filter those rows out."
        )


class _IndexedTerm(NamedTuple):
    """Columns that differ from `first` only in their levels. A cell is a level of each factor."""

    first: Regressor
    contrast: sparse.csr_array  # (columns, cells)

    def encode(self, encoder: Encoder, table: Table) -> MixedColumns:
        cells, numbers = np.zeros(len(table), np.intp), []
        for part in self.first.parts:
            if (factor := encoder.factors[part.factor]).width:
                numbers.append(part)
            elif len(table):
                cells = cells * len(factor.levels) + factor.values(table)
        values = np.ones(len(table))
        if numbers:
            values = encoder.encode(table, [self.first._replace(parts=tuple(numbers))])[0]
        return MixedColumns.indexed(cells, values, self.contrast)


@dataclass(frozen=True, eq=False)
class Storage:
    """How some regressors are stored. `order` takes the dense, then the others, back to theirs."""

    encoder: Encoder
    dense: Sequence[Regressor]
    indexed: Sequence[_IndexedTerm] = ()
    order: Array | None = None

    @property
    def n_stored(self) -> int:
        """About how many numbers are stored for each row."""
        return len(self.dense) + 2 * len(self.indexed)

    def encode(self, table: Table) -> Columns:
        """Return X transposed, (p, n)."""
        x = self.encoder.encode(table, self.dense)
        if self.order is None:
            return x
        return stack([x, *(term.encode(self.encoder, table) for term in self.indexed)])[self.order]
