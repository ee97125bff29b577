"""The four ratios: from a cdf's values at eta to probabilities, scores and information."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.core.distributions.cdfs import Cdf, CdfTerms
from catglm.core.distributions.row_information import RowInformation, sums_after, sums_before
from catglm.core.rows import Rows
from catglm.messages import check_choice

# Cumulative curves that cross by less than this, relative to eta, only touch.
_ROUNDING = 1e-7
_VAST = 1e4
# exp() of this is nothing beside 1, yet is not so small as to be slow to compute.
_NOTHING = -700.0


class RowTerms(NamedTuple):
    """Each row's log-likelihood (n,), and its score and observed information about eta."""

    loglike: Array
    score: Array
    information: RowInformation | None


class Ratio(ABC):
    """A map from J probabilities to the q values that F(eta) models."""

    name: str
    ordinal = True
    # Whether a row's likelihood reads only the equations on each side of its category.
    paired = False
    # Whether every log-concave density makes the log-likelihood concave in eta.
    concave = True

    @abstractmethod
    def values(self, probabilities: Array) -> Array:
        """Apply the definition r_j(pi) to one distribution (J,)."""

    @abstractmethod
    def log_probabilities(self, cdf: Cdf, eta: Array, rows: Rows) -> Array:
        """Return log pi (J, n) from eta (q, n)."""

    @abstractmethod
    def row_terms(self, cdf: Cdf, eta: Array, rows: Rows, curvature: bool) -> RowTerms:
        """Differentiate the log-likelihood of `rows.y`, twice if `curvature`."""

    @abstractmethod
    def expected_information(self, cdf: Cdf, eta: Array, rows: Rows) -> RowInformation:
        """Return the expected information about eta (q, n)."""

    @abstractmethod
    def rivals(self, cdf: Cdf, eta: Array, rows: Rows) -> Array:
        """Return the log probability of each way to miss `rows.y`; NaN where there is none."""

    @abstractmethod
    def margin(self, rival: int, y: Array, n_equations: int) -> Array:
        """Return the combination of eta whose growth rules out that rival, shaped like eta."""

    def margin_squares(self, chosen: Array, y: Array) -> RowInformation:
        """Return a form in eta that is 0 just where no chosen margin (rivals, n) moves."""
        return RowInformation(chosen.astype(float))


def _counting(size: int) -> Array:
    return np.arange(size)[:, None]


class _Softmax(Ratio):
    """A ratio whose log odds sum to each category's log probability, less a constant."""

    concave = False

    @abstractmethod
    def _members(self, categories: Array | int, n_equations: int) -> Array:
        """Return (q, n): true where an equation's log odds count towards a row's category."""

    @abstractmethod
    def _utility(self, log_odds: Array) -> Array:
        """Sum the log odds that count towards each category, into a new array (J, n)."""

    @abstractmethod
    def _inside(self, probabilities: Array) -> Array:
        """Return the probability of the categories that each equation counts towards, (q, n)."""

    @abstractmethod
    def _outside(self, probabilities: Array) -> Array:
        """Return 1 less `_inside`, without cancellation."""

    @abstractmethod
    def _information(self, probabilities: Array, slope: Array | None) -> RowInformation:
        """Return the covariance of the membership indicators, scaled by `slope` on both sides."""

    def _softmax(self, log_odds: Array, rows: Rows) -> tuple[Array, Array, Array]:
        """Return pi (J, n), and log pi as a difference: utilities (J, n) less a total (n,)."""
        utility = self._utility(log_odds)
        if rows.available is not None:
            np.copyto(utility, -np.inf, where=~rows.available)
        utility -= utility.max(axis=0)
        probabilities = np.exp(utility)
        total = probabilities.sum(axis=0)
        probabilities *= 1 / total
        return probabilities, utility, np.log(total)

    def log_probabilities(self, cdf: Cdf, eta: Array, rows: Rows) -> Array:
        _, utility, total = self._softmax(cdf.log_odds(eta)[0], rows)
        return utility - total

    def row_terms(self, cdf: Cdf, eta: Array, rows: Rows, curvature: bool) -> RowTerms:
        log_odds, slope, bend = cdf.log_odds(eta)
        probabilities, utility, total = self._softmax(log_odds, rows)
        own, inside = self._members(rows.y, len(eta)), self._inside(probabilities)
        # The slope can be vast, so with one, 1 - P is summed and not subtracted.
        if slope is None:
            residual = own - inside
        else:
            residual = own * self._outside(probabilities) - ~own * inside
        information = self._information(probabilities, slope) if curvature else None
        if information is not None and bend is not None:
            information.diagonal[...] -= residual * bend
        return RowTerms(
            utility.take(rows.y * len(rows) + np.arange(len(rows))) - total,
            residual if slope is None else residual * slope,
            information,
        )

    def expected_information(self, cdf: Cdf, eta: Array, rows: Rows) -> RowInformation:
        log_odds, slope, _ = cdf.log_odds(eta)
        return self._information(self._softmax(log_odds, rows)[0], slope)

    def rivals(self, cdf: Cdf, eta: Array, rows: Rows) -> Array:
        possible = _counting(len(eta) + 1) != rows.y
        if rows.available is not None:
            possible &= rows.available
        return np.where(possible, self.log_probabilities(cdf, eta, rows), np.nan)

    def margin(self, rival: int, y: Array, n_equations: int) -> Array:
        own, other = (self._members(category, n_equations) for category in (y, rival))
        return np.subtract(own, other, dtype=float)

    def margin_squares(self, chosen: Array, y: Array) -> RowInformation:
        tied = chosen | (_counting(len(chosen)) == y)
        return self._information(tied / tied.sum(axis=0), None)


class Reference(_Softmax):
    """r_j = pi_j / (pi_j + pi_J)."""

    name = "reference"
    ordinal = False

    def values(self, probabilities: Array) -> Array:
        return probabilities[:-1] / (probabilities[:-1] + probabilities[-1])

    def _members(self, categories: Array | int, n_equations: int) -> Array:
        return _counting(n_equations) == categories

    def _utility(self, log_odds: Array) -> Array:
        return np.concatenate([log_odds, np.zeros_like(log_odds[:1])])

    def _inside(self, probabilities: Array) -> Array:
        return probabilities[:-1]

    def _outside(self, probabilities: Array) -> Array:
        return (sums_before(probabilities) + sums_after(probabilities))[:-1]

    def _information(self, probabilities: Array, slope: Array | None) -> RowInformation:
        own = probabilities[:-1]
        if slope is None:
            return RowInformation(own * (1 - own), None, own, own, -1.0)
        scaled = own * slope
        diagonal = scaled * self._outside(probabilities) * slope
        return RowInformation(diagonal, None, scaled, scaled, -1.0)


class Adjacent(_Softmax):
    """r_j = pi_j / (pi_j + pi_{j+1})."""

    name = "adjacent"

    def values(self, probabilities: Array) -> Array:
        return probabilities[:-1] / (probabilities[:-1] + probabilities[1:])

    def _members(self, categories: Array | int, n_equations: int) -> Array:
        return _counting(n_equations) >= categories

    def _inside(self, probabilities: Array) -> Array:
        return sums_before(probabilities)[1:]

    def _outside(self, probabilities: Array) -> Array:
        return sums_after(probabilities)[:-1]

    def _utility(self, log_odds: Array) -> Array:
        if not max(log_odds.max(initial=0.0), -log_odds.min(initial=0.0)) > _VAST:
            return sums_after(np.concatenate([np.zeros_like(log_odds[:1]), log_odds]))
        # One vast term would swamp the others in a running sum, so measure each category from
        # the best one on its left, and from the best on its right.
        left, right = np.zeros((2, len(log_odds) + 1, log_odds.shape[1]))
        for j in range(len(log_odds)):
            left[j + 1] = np.maximum(left[j] + log_odds[j], 0.0)
            right[-j - 2] = np.maximum(right[-j - 1] - log_odds[-j - 1], 0.0)
        return -np.maximum(left, right)

    def _information(self, probabilities: Array, slope: Array | None) -> RowInformation:
        below, above = self._inside(probabilities), self._outside(probabilities)
        if slope is not None:
            below *= slope
            above *= slope
        return RowInformation(below * above, None, below, above)


class Sequential(Ratio):
    """r_j = pi_j / (pi_j + ... + pi_J)."""

    name = "sequential"

    def values(self, probabilities: Array) -> Array:
        return (probabilities / np.cumsum(probabilities[::-1])[::-1])[:-1]

    @staticmethod
    def _log_reach(terms: CdfTerms) -> Array:
        """Return log P(Y >= j), (J, n)."""
        passed = np.cumsum(terms.log_sf, axis=0)
        return np.concatenate([np.zeros_like(passed[:1]), passed])

    def _log_stop(self, terms: CdfTerms) -> Array:
        result = self._log_reach(terms)
        result[:-1] += terms.log_cdf
        return result

    def log_probabilities(self, cdf: Cdf, eta: Array, rows: Rows) -> Array:
        return self._log_stop(cdf.terms(eta))

    def row_terms(self, cdf: Cdf, eta: Array, rows: Rows, curvature: bool) -> RowTerms:
        terms, stage = cdf.terms(eta), _counting(len(eta))
        side = self._side(stage, rows.y)
        reached = np.abs(side)
        log_outcome = np.where(stage == rows.y, terms.log_cdf, terms.log_sf) * reached
        score = side * np.exp((terms.log_pdf - log_outcome) * reached)
        information = RowInformation(score * (score - terms.pdf_slope)) if curvature else None
        return RowTerms(log_outcome.sum(axis=0), score, information)

    @staticmethod
    def _side(stage: Array, y: Array) -> Array:
        """Return 1 at the stage where a row stopped, -1 at those it passed and 0 beyond."""
        return np.subtract(stage == y, stage < y, dtype=float)

    def expected_information(self, cdf: Cdf, eta: Array, rows: Rows) -> RowInformation:
        terms = cdf.terms(eta)
        below, above = terms.hazards()
        return RowInformation(np.exp(self._log_reach(terms)[:-1]) * below * above)

    def rivals(self, cdf: Cdf, eta: Array, rows: Rows) -> Array:
        terms = cdf.terms(eta)
        side = self._side(_counting(len(eta)), rows.y)
        return np.select([side > 0, side < 0], [terms.log_sf, terms.log_cdf], np.nan)

    def margin(self, rival: int, y: Array, n_equations: int) -> Array:
        stage = _counting(n_equations)
        return self._side(stage, y) * (stage == rival)


def _log_between(log_cdf: Array, log_sf: Array) -> Array:
    """Return log(F[j + 1] - F[j]) along the first axis; -inf where it is not positive."""
    larger, smaller = log_cdf[1:], log_cdf[:-1]
    # log F keeps its digits until 1 - F nears underflow. From there, take the other side.
    far = smaller > -1e-100
    if far.any():
        larger = np.where(far, log_sf[:-1], larger)
        smaller = np.where(far, log_sf[1:], smaller)
    return larger + np.log(-np.expm1((smaller - larger).clip(_NOTHING, 0.0)))


class Cumulative(Ratio):
    """r_j = pi_1 + ... + pi_j."""

    name = "cumulative"
    paired = True

    def values(self, probabilities: Array) -> Array:
        return np.cumsum(probabilities)[:-1]

    @staticmethod
    def _log_cells(terms: CdfTerms, eta: Array) -> Array:
        inner = _log_between(terms.log_cdf, terms.log_sf)
        cells = np.concatenate([terms.log_cdf[:1], inner, terms.log_sf[-1:]])
        gaps = eta[1:] - eta[:-1]
        if (gaps < 0).any():
            cells[:, (gaps < -_ROUNDING * (1 + np.abs(eta[1:]))).any(axis=0)] = np.nan
        return cells

    def log_probabilities(self, cdf: Cdf, eta: Array, rows: Rows) -> Array:
        return self._log_cells(cdf.terms(eta), eta)

    def row_terms(self, cdf: Cdf, eta: Array, rows: Rows, curvature: bool) -> RowTerms:
        log_cdf, log_sf, log_pdf, pdf_slope = cdf.terms(eta)
        first, last = rows.end_categories
        log_cdf[0][first] = log_sf[1][last] = -np.inf
        log_cdf[1][last] = 0.0
        loglike = _log_between(log_cdf, log_sf)[0]
        log_pdf -= loglike
        log_pdf[0][first] = log_pdf[1][last] = 0.0
        score = np.exp(log_pdf, out=log_pdf)
        score[0][first] = score[1][last] = 0.0
        score[0] *= -1
        if not curvature:
            return RowTerms(loglike, score, None)
        band = np.zeros(score.shape)
        np.multiply(score[0], score[1], out=band[0])
        return RowTerms(loglike, score, RowInformation(score * (score - pdf_slope), band))

    def expected_information(self, cdf: Cdf, eta: Array, rows: Rows) -> RowInformation:
        terms = cdf.terms(eta)
        log_cells = self._log_cells(terms, eta)
        log_pdf = terms.log_pdf
        # Where curves touch the information is infinite; a large finite value acts the same.
        above, below = (
            np.exp(np.minimum(log_pdf - cells, 25.0)) for cells in (log_cells[1:], log_cells[:-1])
        )
        pdf, band = np.exp(log_pdf), np.zeros_like(eta)
        band[:-1] = -above[:-1] * pdf[1:]
        return RowInformation(pdf * (above + below), band)

    def rivals(self, cdf: Cdf, eta: Array, rows: Rows) -> Array:
        terms = cdf.terms(eta)
        (first, last) = rows.end_categories
        misses = np.stack([terms.log_cdf[0], terms.log_sf[1]])
        misses[0, first] = misses[1, last] = np.nan
        return misses

    def margin(self, rival: int, y: Array, n_equations: int) -> Array:
        return np.outer([rival - 1.0, rival], np.ones(len(y)))


RATIOS: dict[str, Ratio] = {
    ratio.name: ratio for ratio in (Reference(), Adjacent(), Sequential(), Cumulative())
}


def resolve_ratio(name: str) -> Ratio:
    """Look up a ratio by name."""
    check_choice("ratio", name, RATIOS)
    return RATIOS[name]
