"""The columns of X: chosen on the training rows, and built again on any table."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import patsy
from scipy import sparse

from catglm import limits
from catglm.core import Array
from catglm.core.predictor.columns import Columns, MixedColumns, stack
from catglm.core.rows import block_slices
from catglm.core.threads import map_blocks
from catglm.data.columns import Table
from catglm.data.sparse import SparseColumn
from catglm.formula.coding import Coding
from catglm.formula.factors import Factor
from catglm.formula.parser import Term
from catglm.formula.patsy_internals import pick_contrasts_for_term

# Up to this many columns, a factor's dummies are quicker to multiply out than to index.
_FEW_COLUMNS = 12
# But a model with more dummies than this has all its factors indexed, beyond those of two levels.
_MOST_DUMMIES = 128
_LARGEST_VALUE = 1e150
_LONG_COLUMN = 50_000


Values = Array | SparseColumn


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
                codings: list[dict[str, bool]] = [{}]
                if len(group) > 1 or not numeric.issuperset(codes):
                    codings = pick_contrasts_for_term(patsy.Term(codes), numeric, spanned)
                for fullness in codings:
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

    def indicators(self, regressor: Regressor) -> list[Regressor]:
        """Code the one categorical factor of a regressor's term with a column for every level."""
        choices = self._choices(regressor.term[0], full=True)
        return [regressor._replace(name=name, parts=(part,)) for name, part in choices]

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

    def storage(self, regressors: Sequence[Regressor], indexed: bool = True) -> Storage:
        """Settle how these columns are stored: a wide term by index, and the others in full."""
        groups: dict[tuple[object, ...], list[int]] = defaultdict(list)
        if indexed and len(regressors) > _FEW_COLUMNS:
            numeric = {code for code, factor in self.factors.items() if factor.width}
            for position, regressor in enumerate(regressors):
                key = (
                    p if p.factor in numeric else (p.factor, -1, p.full) for p in regressor.parts
                )
                groups[(regressor.effect, *key)].append(position)
        dummies = sum(size for size in map(len, groups.values()) if 1 < size <= _FEW_COLUMNS)
        few = _FEW_COLUMNS if dummies <= _MOST_DUMMIES else 1
        wide = [positions for positions in groups.values() if len(positions) > few]
        taken = {position for positions in wide for position in positions}
        return Storage(
            self,
            regressors,
            [position for position in range(len(regressors)) if position not in taken],
            [
                (positions, _IndexedTerm(self, [regressors[i] for i in positions]))
                for positions in wide
            ],
        )

    def values(self, table: Table, regressors: Iterable[Regressor]) -> dict[str, Values]:
        """Evaluate each factor that these regressors read."""
        codes = dict.fromkeys(part.factor for regressor in regressors for part in regressor.parts)
        return {code: self.factors[code].values(table) for code in codes}

    def _part(self, values: Mapping[str, Values], part: Part, rows: Array | slice) -> Array:
        own, factor = values[part.factor], self.factors[part.factor]
        if isinstance(own, SparseColumn):
            return np.asarray(SparseColumn(own.matrix, _position(own, part)))[rows]
        if not factor.width:
            return factor.column(part.full, part.column, own[rows])
        return own[rows, part.column] if own.ndim > 1 else own[rows]

    def dense_columns(
        self, values: Mapping[str, Values], regressors: Sequence[Regressor], n: int
    ) -> Array:
        """Multiply out some regressors from their factors' values, (p, n)."""
        x = np.empty((len(regressors), n))

        def fill(some: slice) -> None:
            for regressor, column in zip(regressors[some], x[some]):
                column[:] = self._part(values, regressor.parts[0], slice(None))
                for part in regressor.parts[1:]:
                    column *= self._part(values, part, slice(None))
                _check_values(column, regressor)

        # Only long columns are worth sharing among threads.
        list(map_blocks(fill, block_slices(len(x), n) if n > _LONG_COLUMN else [slice(None)]))
        return x

    def sparse_columns(
        self, values: Mapping[str, Values], regressors: Sequence[Regressor]
    ) -> MixedColumns:
        """Multiply out regressors whose first parts are columns of one sparse matrix."""
        leaders = [cast(SparseColumn, values[r.parts[0].factor]) for r in regressors]
        positions = [_position(column, r.parts[0]) for column, r in zip(leaders, regressors)]
        x = leaders[0].matrix[:, positions].tocsc()
        with np.errstate(all="ignore"):
            for regressor, start, stop in zip(regressors, x.indptr, x.indptr[1:]):
                for part in regressor.parts[1:]:
                    x.data[start:stop] *= self._part(values, part, x.indices[start:stop])
        for first_bad in np.flatnonzero(~(np.abs(x.data) < _LARGEST_VALUE))[:1]:
            column = x.indptr.searchsorted(first_bad, "right") - 1
            _check_values(x[:, [column]].data, regressors[column])
        return MixedColumns.sparse(x.T)

    def encode(self, table: Table, regressors: Sequence[Regressor]) -> Array:
        """Return X transposed, (p, n), with every column in full."""
        if not len(table):
            return np.empty((len(regressors), 0))
        return self.dense_columns(self.values(table, regressors), regressors, len(table))


def _position(column: SparseColumn, part: Part) -> int:
    return part.column if column.position is None else column.position


def _contrast(coding: Coding, n_levels: int) -> sparse.csr_array:
    """Return a factor's contrasts, (columns, levels)."""
    if coding.contrasts is not None:
        return sparse.csr_array(coding.contrasts.T)
    return sparse.eye_array(n_levels, format="csr")[coding.level(np.arange(len(coding.suffixes)))]


def _check_values(values: Array, regressor: Regressor) -> None:
    # A sum of squares is the quickest scan, and if it is small then so is every value.
    if not values @ values < _LARGEST_VALUE**2 and (bad := ~(abs(values) < _LARGEST_VALUE)).any():
        raise ValueError(
            f"The term {':'.join(regressor.term)} is infinite, or too large to square, "
            f"at {bad.sum():,} rows (a log of 0? a division by 0?). Change the term, "
            "or filter those rows out."
        )


@dataclass(frozen=True, eq=False)
class _IndexedTerm:
    """Columns that differ only in their levels. A cell is one level of each of their factors."""

    encoder: Encoder
    regressors: Sequence[Regressor]

    def _contrast(self, averaged: Collection[str] = ()) -> sparse.csr_array:
        """Return (columns, cells). An `averaged` factor has a further level: the mix of all."""
        contrast, chosen = sparse.eye_array(1, format="csr"), np.zeros(1, np.intp)
        for place, part in enumerate(self.regressors[0].parts):
            if not (factor := self.encoder.factors[part.factor]).width:
                own = _contrast(factor.codings[part.full], len(factor.levels))
                if part.factor in averaged:
                    own = sparse.hstack([own, sparse.csr_array((own @ factor.shares)[:, None])])
                contrast = sparse.kron(contrast, own, format="csr")
                chosen = chosen * own.shape[0] + [r.parts[place].column for r in self.regressors]
        return sparse.csr_array(contrast[chosen])

    @cached_property
    def _usual_contrast(self) -> sparse.csr_array:
        return self._contrast()

    def encode(self, table: Table) -> MixedColumns:
        first = self.regressors[0]
        cells, numbers, averaged = np.zeros(len(table), np.intp), [], set()
        for part in first.parts:
            if (factor := self.encoder.factors[part.factor]).width:
                numbers.append(part)
                continue
            codes = np.asarray(factor.values(table))
            if codes.max() == len(factor.levels):
                averaged.add(part.factor)
            cells = cells * (len(factor.levels) + (part.factor in averaged)) + codes
        values = np.ones(len(table))
        if numbers:
            values = self.encoder.encode(table, [first._replace(parts=tuple(numbers))])[0]
        contrast = self._contrast(averaged) if averaged else self._usual_contrast
        return MixedColumns.indexed(cells, values, contrast)


@dataclass(frozen=True, eq=False)
class Storage:
    """How some regressors are stored. The `others` are dense, unless their data are sparse."""

    encoder: Encoder
    regressors: Sequence[Regressor]
    others: list[int]
    indexed: Sequence[tuple[list[int], _IndexedTerm]]

    @property
    def n_stored(self) -> int:
        """About how many numbers are stored for each row."""
        return len(self.others) + 2 * len(self.indexed)

    def _by_matrix(self, values: Mapping[str, Values]) -> list[dict[int, Regressor]]:
        """Group the regressors that have a sparse part by its matrix, and put that part first."""
        matrices = {c: id(v.matrix) for c, v in values.items() if isinstance(v, SparseColumn)}
        groups: dict[int, dict[int, Regressor]] = defaultdict(dict)
        for position in self.others if matrices else ():
            regressor = self.regressors[position]
            parts = sorted(regressor.parts, key=lambda part: part.factor not in matrices)
            if parts[0].factor in matrices:
                groups[matrices[parts[0].factor]][position] = regressor._replace(parts=tuple(parts))
        return list(groups.values())

    def encode(self, table: Table) -> Columns:
        """Return X transposed, (p, n)."""
        encoder, regressors = self.encoder, self.regressors
        if not len(table):
            return encoder.encode(table, regressors)
        values = encoder.values(table, (regressors[i] for i in self.others))
        groups = self._by_matrix(values)
        taken = {position for group in groups for position in group}
        dense = [position for position in self.others if position not in taken]
        x = encoder.dense_columns(values, [regressors[i] for i in dense], len(table))
        if len(dense) == len(regressors):
            return x
        blocks: list[tuple[list[int], Columns]] = [
            (dense, x),
            *(
                (list(group), encoder.sparse_columns(values, list(group.values())))
                for group in groups
            ),
            *((positions, term.encode(table)) for positions, term in self.indexed),
        ]
        order = np.argsort([position for positions, _ in blocks for position in positions])
        return stack([block for _, block in blocks])[order]
