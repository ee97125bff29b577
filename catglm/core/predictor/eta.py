"""From parameters to eta: the layout of the parameter vector, and the chain rule."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.distributions.row_information import ones_above
from catglm.core.information import BorderedInformation, DenseInformation, Information
from catglm.core.predictor.design import Design, InformationParts, Shared
from catglm.core.rows import Rows

THRESHOLDS = ("flexible", "equidistant", "symmetric")
# From this many equations, banded algebra beats dense.
_MANY_EQUATIONS = 100


def threshold_basis(kind: str, n_equations: int) -> dict[str, Array]:
    """Return the named columns that structured intercepts are a combination of."""
    position = np.arange(float(n_equations))
    if kind == "equidistant":
        return {"first": np.ones(n_equations), "spacing": position}
    side = position - (n_equations - 1) / 2
    distances = {
        f"distance{number}": np.sign(side) * (np.abs(side) == distance)
        for number, distance in enumerate(side[side > 0], start=1)
    }
    return {"center": np.ones(n_equations), **distances}


class Coefficients(NamedTuple):
    """The parts of the parameter vector, in order. Any leading axes are kept."""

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
        local = self.local.reshape(*self.scale.shape[:-1], -1)
        return np.concatenate(self._replace(local=local), axis=-1)

    def scores(self) -> Array:
        """Return all q stereotype scores."""
        return np.concatenate([np.ones((*self.phi.shape[:-1], 1)), self.phi], axis=-1)


@dataclass(frozen=True)
class Predictor:
    """eta_j = (alpha_j + sign * (a_j'k + x'b + x'b_j + phi_j x'b + offset)) / exp(z'g)."""

    n_equations: int
    n_local: int = 0
    n_stereotype: int = 0
    n_global: int = 0
    n_scale: int = 0
    n_attributes: int = 0
    n_shape: int = 0
    thresholds: str = "flexible"
    sign: float = 1.0

    @cached_property
    def constraint(self) -> Array | None:
        """The matrix from intercept parameters to the q intercepts, or None if they are free."""
        if self.thresholds == "flexible":
            return None
        return np.column_stack(list(threshold_basis(self.thresholds, self.n_equations).values()))

    @cached_property
    def slices(self) -> list[slice]:
        """Where each field of `Coefficients` lies in the parameter vector."""
        q = self.n_equations
        sizes = (
            q if self.constraint is None else self.constraint.shape[1],
            self.n_attributes,
            self.n_global,
            self.n_local * q,
            self.n_stereotype,
            q - 1 if self.n_stereotype else 0,
            self.n_scale,
            self.n_shape,
        )
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    @cached_property
    def columns(self) -> list[slice]:
        """Where the local, stereotype, global and scale columns lie in x."""
        sizes = (self.n_local, self.n_stereotype, self.n_global, self.n_scale)
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.slices[-1].stop

    @property
    def linear(self) -> bool:
        """Whether eta is linear in the parameters and the cdf is fixed."""
        return not (self.n_stereotype or self.n_scale or self.n_shape)

    @property
    def parallel(self) -> bool:
        """Whether the equations differ only in their intercepts."""
        return not (self.n_local or self.n_stereotype or self.n_attributes)

    def split(self, params: Array) -> Coefficients:
        """Cut parameters (..., k) into views of their parts."""
        parts = [params[..., part] for part in self.slices]
        parts[3] = parts[3].reshape(*params.shape[:-1], self.n_local, self.n_equations)
        return Coefficients(*parts)

    def intercepts(self, coefficients: Coefficients) -> Array:
        """Return the q intercepts, whatever their specification."""
        free = coefficients.intercepts
        return free if self.constraint is None else free @ self.constraint.T

    def structured(self, intercepts: Array) -> Array:
        """Return the intercept parameters that come closest to these q intercepts."""
        if self.constraint is None:
            return intercepts
        return intercepts @ np.linalg.pinv(self.constraint).T

    def evaluate(self, params: Array, rows: Rows, paired: bool = False) -> tuple[Array, Design]:
        """Return eta and its derivative: for all q equations, or the two beside each row's y."""
        n, coefficients = len(rows), self.split(params)
        local, stereotype, global_, scale = (rows.x[part] for part in self.columns)
        attributes, offset = rows.attributes, rows.offset
        if self.sign < 0:
            local, stereotype, global_ = -local, -stereotype, -global_
            attributes = None if attributes is None else -attributes
            offset = None if offset is None else -offset
        pairs = rows.y + np.array([[0], [1]]) if paired else None

        def padded(values: Array) -> Array:
            return np.concatenate([values[..., :1], values, values[..., -1:]], axis=-1)

        def for_rows(values: Array) -> Array:
            return values[:, None] if pairs is None else padded(values).take(pairs)

        common = coefficients.global_ @ global_ if self.n_global else np.zeros(n)
        eta = for_rows(self.intercepts(coefficients)) + (
            common if offset is None else common + offset
        )
        shared = [Shared(global_)] if self.n_global else []
        local_columns = [np.ones((1, n))]
        if self.n_local:
            local_columns.append(local)
            if pairs is None:
                eta += coefficients.local.T @ local
            else:
                eta += (padded(coefficients.local).T @ local).take(pairs * n + np.arange(n))
        if self.n_stereotype:
            index = coefficients.stereotype @ stereotype
            phi = for_rows(coefficients.scores())
            eta += phi * index
            local_columns.append(index[None])
            shared.append(Shared(stereotype, phi))
        if attributes is not None:
            attributes = np.ascontiguousarray(attributes)
            eta += np.tensordot(coefficients.attributes, attributes, axes=1)
        local = np.concatenate(local_columns) if len(local_columns) > 1 else local_columns[0]
        if self.n_scale:
            # Past this, every probability has long since reached its limit.
            shrink = np.exp(-np.clip(coefficients.scale @ scale, -340.0, 340.0))
            eta *= shrink
            local *= shrink
            attributes = None if attributes is None else attributes * shrink
            shared = [
                Shared(part.columns, shrink if part.direction is None else shrink * part.direction)
                for part in shared
            ]
            shared.append(Shared(scale, -eta, -1.0))
        return eta, Design(self.n_equations, local, attributes, shared, pairs)

    def add_stereotype_bend(self, parts: InformationParts, design: Design, score: Array) -> None:
        """Add the part of the observed information that comes from the product phi_j * b."""
        columns = design.shared[1 if self.n_global else 0].columns
        start = self.n_attributes + self.n_global
        bend = design.by_equation(score * design.local[0], columns).T
        parts.border[-self.n_equations :, start : start + self.n_stereotype] -= bend

    @cached_property
    def _order(self) -> Array | None:
        """The design's coefficient for each parameter, or None if they are in the same order."""
        if not (self.n_local or self.n_stereotype):
            return None
        q = self.n_equations
        sizes = (q, self.n_local * q, q * bool(self.n_stereotype))
        others = (self.n_attributes + self.n_global, self.n_stereotype, self.n_scale + self.n_shape)
        alpha, local, phi, common, stereotype, rest = (
            np.arange(*ends) for ends in pairwise(accumulate(sizes + others, initial=0))
        )
        return np.concatenate([alpha, common, local, stereotype, phi[1:], rest])

    def collect(self, derivative: Array, axis: int = -1) -> Array:
        """Turn a derivative in the design's coefficients into one in the parameters."""
        if self._order is not None:
            derivative = derivative.take(self._order, axis=axis)
        if self.constraint is None:
            return derivative
        intercepts, rest = np.split(derivative.swapaxes(axis, -1), [self.n_equations], axis=-1)
        return np.concatenate([intercepts @ self.constraint, rest], axis=-1).swapaxes(axis, -1)

    def assemble(self, parts: InformationParts) -> Information:
        """Join the pieces of Z'WZ into the information about the parameters."""
        diagonal, band, outer, border, corner = parts
        q, m, _ = diagonal.shape
        if len(corner) > 1:
            corner = corner * ones_above(len(corner), 0)
            corner += corner.T * ones_above(len(corner), 1).T
        if m == 1 and outer is None and self.constraint is None and q >= _MANY_EQUATIONS:
            beside = np.zeros(q - 1) if band is None else band[:-1, 0, 0]
            return BorderedInformation(diagonal[:, 0, 0], beside, border, corner)
        size, equation = m * q, np.arange(q)
        if outer is None:
            local = np.zeros((m, q, m, q))
        else:
            local = outer.reshape(m, q, m, q) * ones_above(q, 1)[:, None]
        if band is not None:
            local[:, equation[:-1], :, equation[1:]] = band[:-1]
        local = local + local.transpose(2, 3, 0, 1)
        local[:, equation, :, equation] = diagonal
        matrix = np.empty((size + len(corner),) * 2)
        matrix[:size, :size] = local.reshape(size, size)
        matrix[size:, size:] = corner
        matrix[:size, size:], matrix[size:, :size] = border, border.T
        return DenseInformation(self.collect(self.collect(matrix), axis=0))
