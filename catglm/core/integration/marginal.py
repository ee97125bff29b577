"""The log-likelihood with the random effects integrated out, summed over blocks of units."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from catglm.core import Array
from catglm.core.distributions.cdfs import Cdf, CdfTerms, Logistic
from catglm.core.distributions.ratios import RATIOS, Ratio
from catglm.core.information import DenseInformation
from catglm.core.integration.dispersion import Dispersion
from catglm.core.integration.grouped import GroupedRows, GroupedSource
from catglm.core.integration.integrand import Integrand, Peak
from catglm.core.integration.layouts import product
from catglm.core.integration.quadrature import Integral, integrate
from catglm.core.integration.rules import Rule
from catglm.core.likelihood import Evaluation, Likelihood
from catglm.core.predictor.design import Design, InformationParts
from catglm.core.rows import add
from catglm.messages import FitError

_QUARTILES = np.array([0.25, 0.5, 0.75])
_CHECKING_POINTS, _FAR_CHECKING_POINTS = 7, 31


class LogisticLike(Logistic):
    """The logistic cdf with the median and the interquartile range of another."""

    def __init__(self, cdf: Cdf) -> None:
        lower, self.center, upper = cdf.quantile(_QUARTILES)
        self.rate = np.log(9.0) / (upper - lower)

    def terms(self, x: Array) -> CdfTerms:
        log_cdf, log_sf, log_pdf, slope = super().terms(self.rate * (x - self.center))
        return CdfTerms(log_cdf, log_sf, log_pdf + np.log(self.rate), slope * self.rate)

    def log_odds(self, x: Array) -> tuple[Array, Array, None]:  # type: ignore[override]
        return self.rate * (x - self.center), np.full_like(x, self.rate), None


class _Solved(NamedTuple):
    """One block at one point, with its modes found."""

    integrand: Integrand
    peak: Peak
    design: Design


class _Rough(NamedTuple):
    """The sums that a rough information needs."""

    whole: InformationParts
    absorbed: Array
    dispersion: Array
    fourth_powers: Array


_Total = tuple[float, Array, _Rough | None]


class Modes(NamedTuple):
    """Modes (d, m), their covariance (d, d, m) and their slopes in the parameters (d, k, m)."""

    values: Array
    covariance: Array
    slopes: Array


@dataclass(frozen=True, eq=False)
class Marginal:
    """A likelihood whose cdf is fixed, with normal effects added to its predictor.

    The parameters are the likelihood's, then the working parameters of `dispersion`.
    """

    conditional: Likelihood
    dispersion: Dispersion
    rule: Rule

    @property
    def ratio(self) -> Ratio:
        """The ratio. With two categories all are the same model, so the cheapest serves."""
        if self.conditional.predictor.n_equations > 1:
            return self.conditional.ratio
        return RATIOS["reference" if isinstance(self.cdf, Logistic) else "sequential"]

    @property
    def cdf(self) -> Cdf:
        """The cdf."""
        assert isinstance(self.conditional.cdf, Cdf)
        return self.conditional.cdf

    @cached_property
    def guide(self) -> LogisticLike:
        """A smooth stand-in for the cdf, to scale steps and nodes where its own curvature fails."""
        return LogisticLike(self.cdf)

    @property
    def node_width(self) -> int:
        """The numbers held for each row at all the nodes."""
        equations = 2 if self.ratio.paired else self.conditional.predictor.n_equations
        return equations * self.rule.points**self.dispersion.n_effects

    @property
    def width(self) -> int:
        """The numbers held for each row, which sets the size of a block."""
        return self.node_width + self.dispersion.n_effects * self.conditional.predictor.size

    def split(self, params: Array) -> tuple[Array, Array]:
        """Return the likelihood's parameters, and the effects' triangular factor."""
        size = self.conditional.predictor.size
        return params[:size], self.dispersion.factor(params[size:])

    def _solve(self, params: Array, block: GroupedRows) -> _Solved | None:
        fixed, factor = self.split(params)
        eta, design = self.conditional.eta(fixed, block.rows, self.ratio.paired)
        stretch = self.conditional.predictor.sign * design.shrink
        integrand = Integrand(
            self.ratio,
            self.cdf,
            self.guide,
            block.rows,
            eta if block.known is None else eta + stretch * block.known,
            stretch * block.loadings,
            factor[:, block.order],
            block.cells,
            block.layout,
        )
        if (peak := integrand.peak(block.modes.copy())) is None:
            return None
        block.modes[...] = peak.point.effects + peak.step
        return _Solved(integrand, peak, design)

    def _require(self, params: Array, block: GroupedRows) -> _Solved:
        if (solved := self._solve(params, block)) is None:
            raise FitError("The likelihood is not finite at these parameters.")
        return solved

    def _integrate(self, solved: _Solved) -> Integral:
        scaled = self.conditional.predictor.counts["scale"] > 0
        return integrate(solved.integrand, solved.peak, self.rule, scaled)

    def _by_working(self, by_factor: Array, block: GroupedRows) -> Array:
        """Pick the derivative in the dispersion's parameters from that in L[:, order]."""
        whole = np.zeros((len(by_factor), len(by_factor), *by_factor.shape[2:]))
        whole[:, block.order] = by_factor
        return whole[self.dispersion.entries]

    def _score(self, design: Design, integral: Integral, block: GroupedRows) -> Array:
        predictor = self.conditional.predictor
        fixed = predictor.collect(design.pull(integral.by_eta))
        if integral.by_stretch is not None:
            fixed[predictor.positions["scale"]] -= design.shared[-1].columns @ integral.by_stretch
        return np.concatenate([fixed, self._by_working(integral.by_factor.sum(axis=-1), block)])

    def _pull_of_fixed(self, solved: _Solved) -> Array:
        """Return how each fixed parameter lowers the effects' score, (d, k, cells)."""
        integrand, peak, design = solved
        weighed = integrand.weigh(peak.point.terms.information, integrand.loadings)
        return self.conditional.predictor.collect(integrand.cells.sum(design.pull_rows(weighed)), 1)

    def _moves(self, solved: _Solved, block: GroupedRows) -> tuple[Array, Array]:
        """Return the effects' score, and how each of the dispersion's parameters would move them.

        At the mode the effects are L L' times their score, which is held fixed here.
        """
        (integrand, peak, _), (rows, columns) = solved, self.dispersion.entries
        back = np.argsort(block.order)
        score, modes = block.layout.pooled(peak.score[block.order])[back], peak.point.effects[back]
        moves = integrand.factor[:, back[columns], None] * score[rows]
        moves[rows, np.arange(len(rows))] += modes[columns]
        return score, moves

    def _rough(self, solved: _Solved, block: GroupedRows) -> _Rough:
        integrand, peak, design = solved
        assert peak.point.terms.information is not None
        score, moves = self._moves(solved, block)
        pull = product(peak.information, moves)
        return _Rough(
            design.information(peak.point.terms.information, block.rows.weights, None),
            peak.curvature.form(integrand.standardized(self._pull_of_fixed(solved))),
            np.einsum("dic,djc->ij", moves, pull)
            - peak.curvature.form(integrand.standardized(pull)),
            (block.layout.shares[np.argsort(block.order)] * (score**2) ** 2).sum(axis=1),
        )

    def _block(self, params: Array, rough: bool, block: GroupedRows) -> _Total | None:
        if (solved := self._solve(params, block)) is None:
            return None
        integral = self._integrate(solved)
        score = self._score(solved.design, integral, block)
        return integral.values.sum(), score, self._rough(solved, block) if rough else None

    def _assemble(self, rough: _Rough, params: Array, score: Array) -> DenseInformation:
        """Return the information of the linear mixed model that matches this one at the modes."""
        fixed = self.conditional.predictor.assemble(InformationParts(*rough.whole)).dense()
        # The average information vanishes with the variance. What is left of the curvature there is
        # the score of the variance, or else is about as large as that score's standard deviation.
        (rows, columns), first = self.dispersion.entries, len(fixed)
        varies = (rows == columns) & (params[first:] != 0)
        falling = -score[first:] * varies / np.where(varies, params[first:], 1.0)
        floor = np.maximum(np.sqrt(2 / 3 * rough.fourth_powers)[rows], falling)
        own = rough.dispersion / 2 + np.diag(floor)
        return DenseInformation(linalg.block_diag(fixed - rough.absorbed, own))

    def evaluate(self, source: GroupedSource, params: Array, rough: bool = False) -> Evaluation:
        """Return the log-likelihood and its score, with a `rough` information if asked."""
        total = source.total(partial(self._block, params, rough), self.width, _add_if_finite)
        if total is None or not np.isfinite(total[0] + total[1].sum()):
            return Evaluation(params, -np.inf, np.full(len(params), np.nan), None)
        value, score, parts = total
        information = None if parts is None else self._assemble(_Rough(*parts), params, score)
        return Evaluation(params, float(value), score, information)

    def _block_error(self, params: Array, block: GroupedRows) -> Array:
        self._require(params, block)
        far = not self.cdf.log_concave
        finer = replace(self, rule=Rule(_FAR_CHECKING_POINTS if far else _CHECKING_POINTS, far))
        error = np.zeros(1 + len(params))
        for alone in block.one_at_a_time(self.split(params)[1]):
            solved = self._require(params, alone)
            for sign, marginal in ((1, finer), (-1, replace(self, rule=Rule(1)))):
                integral = marginal._integrate(solved)
                score = self._score(solved.design, integral, alone)
                error += sign * np.append(integral.values.sum(), score)
        return error

    def laplace_error(self, source: GroupedSource, params: Array) -> tuple[float, Array]:
        """Estimate what Laplace's method misses of the log-likelihood and of its score.

        Each effect in turn is integrated properly, with the others held at their modes.
        """
        error = source.total(partial(self._block_error, params), self.width)
        return float(error[0]), error[1:]

    def by_row(self, params: Array, block: GroupedRows) -> Array:
        """Return the log-likelihood above the score, (1 + k, n), to be summed over units."""
        predictor, solved = self.conditional.predictor, self._require(params, block)
        integral, units = self._integrate(solved), block.unit_rows
        fixed = predictor.collect(solved.design.pull_rows(integral.by_eta), axis=0)
        if integral.by_stretch is not None:
            columns = np.asarray(solved.design.shared[-1].columns)
            fixed[predictor.positions["scale"]] -= columns * integral.by_stretch
        by_cell = self._by_working(integral.by_factor, block) / block.cells.sizes
        values = units.spread(integral.values / units.sizes)
        return np.vstack([values, fixed, block.cells.spread(by_cell)])

    def modes(self, params: Array, block: GroupedRows) -> Modes:
        """Return each cell's working effects."""
        integrand, peak, _ = solved = self._require(params, block)
        half = integrand.unstandardized(peak.curvature.covariance())
        moves = self._moves(solved, block)[1]
        pull = np.concatenate([self._pull_of_fixed(solved), product(peak.information, moves)], 1)
        slopes = -integrand.unstandardized(peak.curvature.solve(integrand.standardized(pull)))
        slopes[:, -self.dispersion.size :] += moves
        return Modes(
            integrand.unstandardized(peak.point.effects),
            integrand.unstandardized(half.swapaxes(0, 1)),
            slopes,
        )


def _add_if_finite(first: _Total | None, second: _Total | None) -> _Total | None:
    return None if first is None or second is None else add(first, second)
