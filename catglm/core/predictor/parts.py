"""The parts of the predictor. Each owns its parameters, their start, and its share of eta."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.predictor.columns import Columns
from catglm.core.predictor.design import Shared
from catglm.core.rows import Rows

THRESHOLDS = ("flexible", "equidistant", "symmetric")
# Past this log scale, every probability has long since reached its limit.
_LARGEST_LOG_SCALE = 340.0


class Coefficients(NamedTuple):
    """The parameter vector, with a field for each of `PARTS`. Any leading axes are kept."""

    intercepts: Array
    attributes: Array
    global_: Array
    local: Array  # (columns, q)
    stereotype: Array
    phi: Array  # without the first, which is 1
    scale: Array
    shape: Array

    def flat(self) -> Array:
        """Join the parts again."""
        local = self.local.reshape(*self.scale.shape[:-1], math.prod(self.local.shape[-2:]))
        return np.concatenate(self._replace(local=local), axis=-1)

    def scores(self) -> Array:
        """Return all q stereotype scores."""
        return np.concatenate([np.ones((*self.phi.shape[:-1], 1)), self.phi], axis=-1)


class Entry(NamedTuple):
    """One parameter: the part's column that it multiplies, or else its name; and its equation."""

    column: int | None = None
    equation: int | None = None
    name: str = ""


@dataclass
class Sum:
    """Eta and the pieces of its derivative on one block of rows, as the parts build them up.

    With `pairs`, a row has only the two equations that these number, as in `Design`.
    """

    rows: Rows
    pairs: Array | None
    sign: float
    eta: Array = field(init=False)
    local: list[Columns] = field(default_factory=list)
    attributes: Array | None = None
    shared: list[Shared] = field(default_factory=list)
    shrink: Array | None = None

    def signed(self, columns: Columns) -> Columns:
        """Apply the sign of the slopes."""
        return columns if self.sign > 0 else -columns

    def for_rows(self, values: Array) -> Array:
        """Lay out one value for each equation, (q,), as eta is."""
        return values[:, None] if self.pairs is None else padded(values).take(self.pairs)


def padded(values: Array) -> Array:
    """Repeat the first and last equations, to stand for the infinite ends."""
    return np.concatenate([values[..., :1], values, values[..., -1:]], axis=-1)


@dataclass(frozen=True)
class Part:
    """A run of parameters with one role. By default it has a slope for each of its columns."""

    n_equations: int
    n_columns: int = 0

    effect: ClassVar[str]
    # Whether eta stays linear in the parameters, and whether the equations stay parallel.
    linear: ClassVar[bool] = True
    parallel: ClassVar[bool] = True
    # Whether the design holds its coefficients among the local ones, q for each column.
    by_equation: ClassVar[bool] = False
    start: ClassVar[float] = 0.0

    @property
    def size(self) -> int:
        """The number of its parameters."""
        return self.n_columns

    @property
    def design_size(self) -> int:
        """The number of its coefficients in the design. Its parameters give the last of them."""
        return self.size

    def entries(self) -> list[Entry]:
        """Describe each of its parameters."""
        return [Entry(column) for column in range(self.n_columns)]

    def add(self, total: Sum, coefficients: Coefficients, x: Columns) -> None:
        """Add its share of eta, and of the derivative. `x` holds its own columns."""


@dataclass(frozen=True)
class Intercepts(Part):
    """alpha_j, which may be a combination of fewer parameters. The offset comes with them."""

    thresholds: str = "flexible"

    effect = "intercept"
    by_equation = True

    @cached_property
    def _basis(self) -> dict[str, Array]:
        position = np.arange(float(self.n_equations))
        if self.thresholds == "equidistant":
            return {"first": np.ones(self.n_equations), "spacing": position}
        side = position - (self.n_equations - 1) / 2
        distances = {
            f"distance{number}": np.sign(side) * (np.abs(side) == distance)
            for number, distance in enumerate(side[side > 0], start=1)
        }
        return {"center": np.ones(self.n_equations), **distances}

    @cached_property
    def constraint(self) -> Array | None:
        """The matrix from its parameters to the q intercepts, or None if they are free."""
        if self.thresholds == "flexible":
            return None
        return np.column_stack(list(self._basis.values()))

    @property
    def size(self) -> int:
        return self.n_equations if self.constraint is None else self.constraint.shape[1]

    @property
    def design_size(self) -> int:
        return self.n_equations

    def entries(self) -> list[Entry]:
        if self.constraint is None:
            return [Entry(None, j, "Intercept") for j in range(self.n_equations)]
        return [Entry(name=f"Intercept.{name}") for name in self._basis]

    def values(self, free: Array) -> Array:
        """Return the q intercepts."""
        return free if self.constraint is None else free @ self.constraint.T

    def add(self, total: Sum, coefficients: Coefficients, x: Columns) -> None:
        total.eta = total.for_rows(self.values(coefficients.intercepts))
        if total.pairs is None:
            total.eta = np.full((total.rows.n_equations, len(total.rows)), total.eta)
        if total.rows.offset is not None:
            total.eta += total.signed(total.rows.offset)
        total.local.append(np.ones((1, len(total.rows))))


class NoIntercepts(Intercepts):
    """For a model of attributes alone, whose blocks of rows may differ in their equations."""

    @property
    def size(self) -> int:
        return 0

    @property
    def design_size(self) -> int:
        return 0

    def entries(self) -> list[Entry]:
        return []

    def values(self, free: Array) -> Array:
        return np.zeros(1)

    def add(self, total: Sum, coefficients: Coefficients, x: Columns) -> None:
        super().add(total, coefficients, x)
        total.local[0] = total.local[0][:0]


@dataclass(frozen=True)
class Attributes(Part):
    """a_j'k, for columns that differ between equations. A `local` one has a slope in each."""

    local: tuple[bool, ...] = ()

    effect = "attribute"
    parallel = False

    @property
    def size(self) -> int:
        return len(self.local) + sum(self.local) * (self.n_equations - 1)

    def entries(self) -> list[Entry]:
        return [
            Entry(column, equation)
            for column, local in enumerate(self.local)
            for equation in (range(self.n_equations) if local else [None])
        ]

    def add(self, total: Sum, coefficients: Coefficients, x: Columns) -> None:
        assert total.rows.attributes is not None
        total.attributes = np.ascontiguousarray(total.signed(total.rows.attributes))
        total.eta += np.tensordot(coefficients.attributes, total.attributes, axes=1)


class Global(Part):
    """x'b, the same in every equation."""

    effect = "global"

    def add(self, total: Sum, coefficients: Coefficients, x: Columns) -> None:
        x = total.signed(x)
        total.eta += coefficients.global_ @ x
        total.shared.append(Shared(x))


class Local(Part):
    """x'b_j, with other slopes in each equation."""

    effect = "local"
    parallel = False
    by_equation = True

    @property
    def size(self) -> int:
        return self.n_columns * self.n_equations

    def entries(self) -> list[Entry]:
        return [Entry(c, j) for c in range(self.n_columns) for j in range(self.n_equations)]

    def add(self, total: Sum, coefficients: Coefficients, x: Columns) -> None:
        x, n = total.signed(x), len(total.rows)
        if total.pairs is None:
            total.eta += coefficients.local.T @ x
        else:
            total.eta += (padded(coefficients.local).T @ x).take(total.pairs * n + np.arange(n))
        total.local.append(x)


class Stereotype(Part):
    """phi_j x'b. Its scores phi are the next part."""

    effect = "stereotype"
    linear = parallel = False

    def add(self, total: Sum, coefficients: Coefficients, x: Columns) -> None:
        x = total.signed(x)
        index, phi = coefficients.stereotype @ x, total.for_rows(coefficients.scores())
        total.eta += phi * index
        total.local.append(index[None])
        total.shared.append(Shared(x, phi, scored=True))


@dataclass(frozen=True)
class Scores(Part):
    """The stereotype's phi_j, if it is `present`. The first is fixed at 1."""

    present: bool = False

    effect = "phi"
    linear = parallel = False
    by_equation = True
    start = 1.0

    @property
    def size(self) -> int:
        return self.present * (self.n_equations - 1)

    @property
    def design_size(self) -> int:
        return self.present * self.n_equations

    def entries(self) -> list[Entry]:
        return [Entry(None, j + 1, "phi") for j in range(self.size)]


class Scale(Part):
    """Division of all that comes before by exp(z'g)."""

    effect = "scale"
    linear = False

    def add(self, total: Sum, coefficients: Coefficients, x: Columns) -> None:
        shrink = np.exp((-coefficients.scale @ x).clip(-_LARGEST_LOG_SCALE, _LARGEST_LOG_SCALE))
        total.eta *= shrink
        total.shrink = shrink
        total.local = [columns * shrink for columns in total.local]
        if total.attributes is not None:
            total.attributes = total.attributes * shrink
        total.shared = [
            part._replace(direction=shrink if part.direction is None else shrink * part.direction)
            for part in total.shared
        ]
        total.shared.append(Shared(x, -total.eta, -1.0))


@dataclass(frozen=True)
class Shape(Part):
    """The cdf's own parameter, if it is `present`. The likelihood supplies its derivative."""

    present: bool = False

    effect = "shape"
    linear = False

    @property
    def size(self) -> int:
        return int(self.present)

    def entries(self) -> list[Entry]:
        return [Entry(name="cdf.log_df")] * self.size


# The order of the parameters.
PARTS = (Intercepts, Attributes, Global, Local, Stereotype, Scores, Scale, Shape)
# The order of the columns in x. An earlier effect can stand in for a later one, except the scale.
COLUMN_ORDER = ("local", "stereotype", "global", "scale")
