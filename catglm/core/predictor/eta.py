"""From parameters to eta: the layout of the parameter vector, and the chain rule."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse

from catglm.core import Array
from catglm.core.information import BorderedInformation, DenseInformation, Information
from catglm.core.predictor.columns import Columns, stack
from catglm.core.predictor.design import Design, InformationParts
from catglm.core.predictor.parts import (
    COLUMN_ORDER,
    PARTS,
    Attributes,
    Coefficients,
    Intercepts,
    NoIntercepts,
    Part,
    Scores,
    Shape,
    Sum,
)
from catglm.core.predictor.sparse_information import SparseInformation
from catglm.core.rows import Rows

# From this many equations, banded algebra beats dense.
_MANY_EQUATIONS = 100


def _runs(sizes: Mapping[str, int]) -> dict[str, slice]:
    ends = pairwise(accumulate(sizes.values(), initial=0))
    return {name: slice(*run) for name, run in zip(sizes, ends)}


@lru_cache(maxsize=64)
def _interned(predictor: Predictor) -> Predictor:
    """Return the first of equal predictors, which has worked out its layout already."""
    return predictor


@dataclass(frozen=True)
class Predictor:
    """eta_j = (alpha_j + sign * (a_j'k + x'b + x'b_j + phi_j x'b + offset)) / exp(z'g).

    `parts` holds one of each of `PARTS`, in that order. Those that the model lacks are empty.
    `n_stored` is about how many numbers x stores for a row, if that is not one for each column.
    """

    parts: tuple[Part, ...]
    sign: float = 1.0
    n_stored: int | None = None

    @classmethod
    def of(
        cls,
        n_equations: int,
        columns: Mapping[str, int],
        attributes: Sequence[bool] = (),
        shape: bool = False,
        thresholds: str = "flexible",
        sign: float = 1.0,
        n_stored: int | None = None,
        intercepts: bool = True,
    ) -> Predictor:
        """Build from the number of columns with each effect, and which attributes are local."""
        q = n_equations
        special = (
            Intercepts(q, thresholds=thresholds) if intercepts else NoIntercepts(q),
            Attributes(q, local=tuple(attributes)),
            Scores(q, present=bool(columns.get("stereotype"))),
            Shape(q, present=shape),
        )
        given = {part.effect: part for part in special}
        parts = (given.get(kind.effect) or kind(q, columns.get(kind.effect, 0)) for kind in PARTS)
        return _interned(cls(tuple(parts), sign, n_stored))

    def with_columns(self, columns: Mapping[str, int]) -> Predictor:
        """Return the predictor with other numbers of columns for some effects."""
        counts = {part.effect: part.n_columns for part in self.parts} | dict(columns)
        parts = (
            replace(part, present=bool(counts["stereotype"]))
            if isinstance(part, Scores)
            else replace(part, n_columns=counts[part.effect])
            for part in self.parts
        )
        return replace(self, parts=tuple(parts))

    def without_shape(self) -> Predictor:
        """Return the predictor for a cdf whose shape is fixed."""
        return replace(self, parts=(*self.parts[:-1], Shape(self.n_equations)))

    @cached_property
    def _intercepts(self) -> Intercepts:
        assert isinstance(self.parts[0], Intercepts)
        return self.parts[0]

    @cached_property
    def _present(self) -> dict[str, Part]:
        return {part.effect: part for part in self.parts if part.design_size}

    def has(self, effect: str) -> bool:
        """Tell whether the model has a part, such as "scale", "stereotype" or "shape"."""
        return effect in self._present

    @cached_property
    def n_equations(self) -> int:
        """The number of equations, q."""
        return self.parts[0].n_equations

    @property
    def thresholds(self) -> str:
        """How the intercepts are structured."""
        return self._intercepts.thresholds

    @cached_property
    def constraint(self) -> Array | None:
        """The matrix from intercept parameters to the q intercepts, or None if they are free."""
        return self._intercepts.constraint

    @cached_property
    def positions(self) -> dict[str, slice]:
        """Where each part lies in the parameter vector, by effect."""
        return _runs({part.effect: part.size for part in self.parts})

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of columns of x with each effect, in the order of x."""
        counts = {part.effect: part.n_columns for part in self.parts}
        return {effect: counts[effect] for effect in COLUMN_ORDER}

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Where the columns with each effect lie in x."""
        return _runs(self.counts)

    @cached_property
    def n_columns(self) -> int:
        """The number of columns of x."""
        return sum(self.counts.values())

    @cached_property
    def size(self) -> int:
        """The number of parameters."""
        return sum(part.size for part in self.parts)

    @cached_property
    def linear(self) -> bool:
        """Whether eta is linear in the parameters and the cdf is fixed."""
        return all(part.linear for part in self._present.values())

    @cached_property
    def parallel(self) -> bool:
        """Whether the equations differ only in their intercepts."""
        return all(part.parallel for part in self._present.values())

    def start(self, intercepts: Array) -> Array:
        """Return the parameters at which no column has an effect, given q intercepts."""
        params = np.repeat([part.start for part in self.parts], [part.size for part in self.parts])
        params[self.positions["intercept"]] = self.structured(intercepts)
        return params

    def split(self, params: Array) -> Coefficients:
        """Cut parameters (..., k) into views of their parts."""
        parts = {effect: params[..., run] for effect, run in self.positions.items()}
        shape = (*params.shape[:-1], self.counts["local"], self.n_equations)
        parts["local"] = parts["local"].reshape(shape)
        return Coefficients(*parts.values())

    def intercepts(self, coefficients: Coefficients) -> Array:
        """Return the q intercepts, whatever their structure."""
        return self._intercepts.values(coefficients.intercepts)

    def structured(self, intercepts: Array) -> Array:
        """Return the intercept parameters that come closest to these q intercepts."""
        if self.constraint is None:
            return intercepts[..., : self._intercepts.size]
        return intercepts @ np.linalg.pinv(self.constraint).T

    def evaluate(self, params: Array, rows: Rows, paired: bool = False) -> tuple[Array, Design]:
        """Return eta and its derivative: for all q equations, or the two beside each row's y."""
        coefficients = self.split(params)
        total = Sum(rows, rows.pairs if paired else None, self.sign)
        for part in self._adding:
            x = rows.x[self.spans[part.effect]] if part.n_columns else rows.x
            part.add(total, coefficients, x)
        return total.eta, Design(
            rows.n_equations,
            stack(total.local),
            total.attributes,
            total.shared,
            total.pairs,
            total.shrink,
        )

    @cached_property
    def _adding(self) -> list[Part]:
        return [self.parts[0], *(part for part in self.parts[1:] if part.design_size)]

    @cached_property
    def _order(self) -> Array | None:
        """The design's coefficients in the order of the parameters, or None if they are in it."""
        if not any(part.by_equation for part in self._adding[1:]):
            return None
        in_design = sorted(self.parts, key=lambda part: not part.by_equation)
        runs = _runs({part.effect: part.design_size for part in in_design})
        sizes = {part.effect: part.size for part in self.parts} | {"intercept": self.n_equations}
        return np.concatenate([np.arange(runs[e].stop - sizes[e], runs[e].stop) for e in sizes])

    def collect(self, derivative: Array, axis: int = -1) -> Array:
        """Turn a derivative in the design's coefficients into one in the parameters."""
        if self._order is not None:
            derivative = derivative.take(self._order, axis=axis)
        if self.constraint is None:
            return derivative
        intercepts, rest = np.split(derivative.swapaxes(axis, -1), [self.n_equations], axis=-1)
        return np.concatenate([intercepts @ self.constraint, rest], axis=-1).swapaxes(axis, -1)

    def collect_columns(self, derivatives: Columns) -> Columns:
        """Do what `collect` does to each row's derivative, (coefficients, n), keeping it sparse."""
        if self._order is not None:
            derivatives = derivatives[self._order]
        if self.constraint is None:
            return derivatives
        q = self.n_equations
        return stack([self.constraint.T @ derivatives[:q], derivatives[q:]])

    @cached_property
    def collector(self) -> sparse.csr_array:
        """`collect` as a matrix, (k, the design's coefficients)."""
        matrix = sparse.eye_array(sum(part.design_size for part in self.parts), format="csr")
        if self._order is not None:
            matrix = matrix[self._order]
        if self.constraint is None:
            return matrix
        q = self.n_equations
        return sparse.vstack([sparse.csr_array(self.constraint.T) @ matrix[:q], matrix[q:]], "csr")

    def assemble(self, parts: InformationParts) -> Information:
        """Join the pieces of Z'WZ into the information about the parameters."""
        q = self.n_equations
        plain = parts.diagonal.shape[1] == 1 and parts.outer is None and self.constraint is None
        if plain and q >= _MANY_EQUATIONS:
            return BorderedInformation(*parts.bordered())
        if not parts.sparse:
            return DenseInformation(self.collect(self.collect(parts.dense_matrix()), axis=0))
        matrix = parts.sparse_matrix()
        if self._order is not None or self.constraint is not None:
            matrix = self.collector @ matrix @ self.collector.T
        return SparseInformation(sparse.csr_array(matrix), self.positions["local"], q)
