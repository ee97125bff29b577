"""Keep cumulative curves in order at every observed row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize

from catglm.core import Array
from catglm.core.information import DenseInformation
from catglm.core.likelihood import Evaluation, Likelihood
from catglm.core.rows import Rows, RowSource

_TOLERANCE = 1e-11
# A round takes on at most one new constraint for this many parameters, or one for each gap.
_PARAMETERS_PER_CONSTRAINT = 8


def _without_scale(likelihood: Likelihood, params: Array) -> Array:
    """Zero the scale coefficients, which cannot change the order."""
    params = params.copy()
    likelihood.predictor.split(params).scale[...] = 0.0
    return params


class _Crossings(NamedTuple):
    """Places where curves cross: the negative width of a gap, which gap, and the row of x."""

    widths: Array
    gaps: Array
    x: Array


def _worst(widths: Array, gaps: Array, most: int) -> Array:
    """Pick the `most` narrowest distinct widths of each gap."""
    order = np.unique(gaps + 1j * widths, return_index=True)[1]
    return order[np.arange(len(order)) - gaps[order].searchsorted(gaps[order]) < most]


def _crossings(likelihood: Likelihood, params: Array, most: int, rows: Rows) -> _Crossings:
    eta, _ = likelihood.eta(params, replace(rows, offset=None))
    widths = eta[1:] - eta[:-1]
    if not widths.min(initial=0.0) < -_TOLERANCE:
        return _Crossings(np.empty(0), np.empty(0, np.intp), np.empty((len(rows.x), 0)))
    gaps, where = np.nonzero(widths < -_TOLERANCE)
    # Global terms cancel from a gap, but for rounding, which would make equal widths distinct.
    kept = _worst(widths[gaps, where].astype(np.float32), gaps, most)
    gaps, where = gaps[kept], where[kept]
    return _Crossings(widths[gaps, where], gaps, np.asarray(rows.x[:, where]))


def _merged(most: int, first: _Crossings, second: _Crossings) -> _Crossings:
    both = _Crossings(*(np.concatenate(pair, axis=-1) for pair in zip(first, second)))
    kept = _worst(both.widths.astype(np.float32), both.gaps, most)
    return _Crossings(*(values[..., kept] for values in both))


def gap_gradients(
    likelihood: Likelihood, params: Array, x: Array, gaps: Array
) -> tuple[Array, Array]:
    """Return eta[gap + 1] - eta[gap] at each row of `x` (p, m), and its gradient (m, k)."""
    rows = Rows(x, gaps + 1, likelihood.predictor.n_equations)
    eta, design, predictor = *likelihood.eta(params, rows, paired=True), likelihood.predictor
    gradients = design.pull_rows(np.outer([-1.0, 1.0], np.ones(len(gaps))))
    gradients = predictor.collect(
        np.pad(gradients, ((0, int(predictor.has("shape"))), (0, 0))), axis=0
    ).T
    predictor.split(gradients).scale[...] = 0.0
    return eta[1] - eta[0], gradients


def _least_distance(
    score: Array, root: Array, gradients: Array, slack: Array
) -> tuple[Array, Array]:
    """Maximize the quadratic model subject to ``slack + gradients @ step >= 0``.

    In whitened units this is a least-distance problem, whose dual is non-negative least squares.
    Returns the step, and which constraints hold it back.
    """
    free, normals = score @ root, gradients @ root
    lengths = np.linalg.norm(normals, axis=1)
    shortfall = -(slack + normals @ free) / lengths
    if (worst := shortfall.max()) <= 0:
        return root @ free, np.zeros(len(slack), bool)
    normals = normals / lengths[:, None]
    system = np.vstack([normals.T, shortfall / worst])
    multipliers = optimize.nnls(system, np.eye(len(system))[-1], maxiter=30 * len(slack))[0]
    active = multipliers > 0
    correction = np.linalg.lstsq(normals[active], shortfall[active], rcond=None)[0]
    return root @ (free + correction), active


def _constrained_step(
    score: Array,
    information: Array,
    gradients: Array,
    slack: Array,
    stiff: Array,
    roots: dict[bytes, Array],
) -> tuple[Array, Array]:
    """Solve the quadratic programme, given a guess at which constraints bind.

    Across a binding constraint the likelihood may have no curvature, or the wrong sign. A spring
    on each cures that, and leaves the answer alone if the guess is right. `roots` remembers
    the inverse for the last set of springs.
    """
    spring = (
        100 * np.abs(information.diagonal()).max() / np.maximum((gradients**2).sum(axis=1), 1e-300)
    )
    while True:
        pulls = gradients[stiff].T * spring[stiff]
        if (springs := np.flatnonzero(stiff).tobytes()) not in roots:
            stiffened = DenseInformation(information + pulls @ gradients[stiff])
            roots.clear()
            roots[springs] = (stiffened.inverse() or stiffened.forced_inverse()).root
        root = roots[springs]
        step, active = _least_distance(score - pulls @ slack[stiff], root, gradients, slack)
        released = stiff & ~active & (slack + gradients @ step > 10 * _TOLERANCE)
        if not released.any():
            return step, active
        stiff = stiff & ~released


@dataclass
class Ordering:
    """The constraints eta_j <= eta_{j+1}, of which only those met so far are held."""

    likelihood: Likelihood
    source: RowSource

    def __post_init__(self) -> None:
        self.binding = np.empty((0, self.likelihood.predictor.size))
        self._x = np.empty((self.likelihood.predictor.n_columns, 0))
        self._gaps = np.empty(0, np.intp)
        self._held: set[tuple[int, bytes]] = set()
        self._active = np.empty(0, bool)
        self._allowed, self._gain = np.empty(0), 1.0

    def _survey(self, params: Array) -> _Crossings:
        likelihood = self.likelihood
        most = max(1, len(params) // _PARAMETERS_PER_CONSTRAINT // likelihood.predictor.n_equations)
        function = partial(_crossings, likelihood, _without_scale(likelihood, params), most)
        return self.source.total(function, likelihood.width(False), partial(_merged, most))

    def _hold(self, x: Array, gaps: Array) -> bool:
        """Hold these constraints too, and tell whether any was new."""
        keys = [(gap, row.tobytes()) for gap, row in zip(gaps, x.T)]
        new = np.array([key not in self._held for key in keys])
        self._held.update(keys)
        self._x = np.hstack([self._x, x[:, new]])
        self._gaps = np.append(self._gaps, gaps[new])
        return bool(new.any())

    def step(self, point: Evaluation, free: Array, information: Array) -> Array:
        step = free
        at = _without_scale(self.likelihood, point.params)
        # A little damping bounds the step in flat directions, and fades as the gains do.
        damping = 1e-3 * min(self._gain, 1.0) / (1 + point.params @ point.params)
        information = DenseInformation(information).damped(damping).matrix
        roots: dict[bytes, Array] = {}
        while True:
            if len(self._gaps):
                slack, gradients = gap_gradients(self.likelihood, at, self._x, self._gaps)
                stiff = np.append(self._active, np.zeros(len(slack) - len(self._active), bool))
                if stiff.any() or (slack + gradients @ step < 0).any():
                    step, self._active = _constrained_step(
                        point.score, information, gradients, slack, stiff, roots
                    )
                    self.binding = gradients[self._active]
            _, crossed, x = self._survey(point.params + step)
            if not len(crossed):
                self._allowed = point.params + step
            if not len(crossed) or not self._hold(x, crossed):
                self._gain = abs(float(point.score @ step))
                return step

    def repair(self, params: Array) -> Array:
        if np.array_equal(params, self._allowed):
            return params
        widths, gaps, _ = self._survey(params)
        if not len(gaps):
            return params
        predictor = self.likelihood.predictor
        overlap = np.zeros(predictor.n_equations - 1)
        np.maximum.at(overlap, gaps, -widths)
        params = params.copy()
        if predictor.constraint is not None:
            overlap[:] = overlap.max()
        widening = np.append(0.0, np.cumsum(overlap))
        predictor.split(params).intercepts[...] += predictor.structured(
            widening - np.median(widening)
        )
        return params
