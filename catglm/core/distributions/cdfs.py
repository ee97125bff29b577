"""Cumulative distribution functions, in logs and accurate in both tails."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from catglm.core import Array
from catglm.core.distributions.interpolation import N_NODES, Tabulated
from catglm.messages import check_choice

_LOG_2 = math.log(2)
_UNDERFLOW = 1e-290
# exp() of this can be squared without overflow, so that 0 times it stays 0.
_LARGEST_EXPONENT = 300.0
# A log(df) from which Student's cdf is the normal one to machine precision.
NORMAL_LIMIT = 40.0


class CdfTerms(NamedTuple):
    """log F, log(1 - F), log f and f'/f at each point."""

    log_cdf: Array
    log_sf: Array
    log_pdf: Array
    pdf_slope: Array

    def hazards(self) -> tuple[Array, Array]:
        """Return f/F and f/(1 - F)."""
        return (
            np.exp(np.minimum(self.log_pdf - self.log_cdf, _LARGEST_EXPONENT)),
            np.exp(np.minimum(self.log_pdf - self.log_sf, _LARGEST_EXPONENT)),
        )


class Cdf(ABC):
    """A continuous, strictly increasing cdf on the real line."""

    name: str
    log_concave = True
    # Whether the density is known to have no corner.
    smooth = True

    @abstractmethod
    def terms(self, x: Array) -> CdfTerms:
        """Evaluate at `x`, into new arrays."""

    @abstractmethod
    def quantile(self, probability: Array) -> Array:
        """Invert the cdf."""

    def log_odds(self, x: Array) -> tuple[Array, Array | None, Array | None]:
        """Return log(F / (1 - F)) and its two derivatives, which are None if it is `x` itself."""
        terms = self.terms(x)
        below, above = terms.hazards()
        slope = below + above
        return terms.log_cdf - terms.log_sf, slope, slope * (terms.pdf_slope + above - below)


def _both_tails(x: Array, tail: Array, log_tail: Array) -> tuple[Array, Array]:
    """Return log F and log(1 - F) of a symmetric cdf, given F(-|x|)."""
    log_rest = np.log1p(-tail)
    # The tail is the smaller, so clipping picks a side. np.where would be slow, for it branches.
    side = np.copysign(np.inf, x)
    log_cdf, log_sf = (np.minimum(np.maximum(s, log_tail), log_rest) for s in (side, -side))
    return log_cdf, log_sf


class Logistic(Cdf):
    """F(x) = 1 / (1 + exp(-x))."""

    name = "logistic"

    def terms(self, x: Array) -> CdfTerms:
        below = np.clip(x, -np.inf, 0.0)
        above = below - x
        shared = np.log1p(np.exp(below + above))
        below -= shared
        above -= shared
        return CdfTerms(below, above, below + above, np.tanh(-0.5 * x))

    def quantile(self, probability: Array) -> Array:
        return special.logit(probability)

    def log_odds(self, x: Array) -> tuple[Array, None, None]:
        return x, None, None


class _Bell(Cdf):
    """A symmetric cdf that is known through Mills' ratio, (1 - F) / f.

    scipy's special functions are ten times slower than the rest of a likelihood, so on many
    points that ratio is interpolated, after dividing out how it behaves in the tail.
    """

    df = math.inf

    @abstractmethod
    def _log_pdf(self, square: Array) -> Array: ...

    @abstractmethod
    def pdf_slope(self, x: Array) -> Array:
        """Return f'/f."""

    @abstractmethod
    def _mills_ratio(self, distance: Array) -> Array: ...

    @cached_property
    def _width(self) -> float:
        return min(math.sqrt(self.df), 2.0)

    @cached_property
    def _bounded_mills_ratio(self) -> Tabulated:
        def bounded(nearness: Array) -> Array:
            distance = self._width * (1 - nearness) / nearness
            return self._mills_ratio(distance) / nearness / (1 + distance**2 / self.df)

        return Tabulated(bounded)

    def density_and_mills_ratio(self, distance: Array) -> tuple[Array, Array]:
        """Return log f and (1 - F) / f, at points that are not negative."""
        square = distance * distance
        if distance.size < N_NODES:
            return self._log_pdf(square), self._mills_ratio(distance)
        nearness = self._width / (self._width + distance)
        ratio = self._bounded_mills_ratio(nearness)
        ratio *= nearness
        ratio *= 1 + square * (1 / self.df)
        return self._log_pdf(square), ratio

    def terms(self, x: Array) -> CdfTerms:
        log_pdf, mills_ratio = self.density_and_mills_ratio(np.abs(x))
        log_tail = log_pdf + np.log(mills_ratio)
        return CdfTerms(*_both_tails(x, np.exp(log_tail), log_tail), log_pdf, self.pdf_slope(x))


class Normal(_Bell):
    """The standard normal cdf."""

    name = "normal"

    def _log_pdf(self, square: Array) -> Array:
        return -0.5 * square - 0.5 * math.log(2 * math.pi)

    def pdf_slope(self, x: Array) -> Array:
        return -x

    def _mills_ratio(self, distance: Array) -> Array:
        return math.sqrt(math.pi / 2) * special.erfcx(distance * math.sqrt(0.5))

    def quantile(self, probability: Array) -> Array:
        return special.ndtri(probability)


class Laplace(Cdf):
    """The cdf with density exp(-|x|) / 2."""

    name = "laplace"
    smooth = False

    def terms(self, x: Array) -> CdfTerms:
        log_tail = -np.abs(x) - _LOG_2
        return CdfTerms(*_both_tails(x, np.exp(log_tail), log_tail), log_tail, -np.copysign(1, x))

    def quantile(self, probability: Array) -> Array:
        tail = np.minimum(probability, 1 - probability)
        return np.copysign(np.log(2 * tail), probability - 0.5)


class Student(_Bell):
    """Student's t cdf with fixed degrees of freedom."""

    log_concave = False

    def __init__(self, df: float) -> None:
        self.df = df
        self.name = f"student({df:.15g})"
        self._log_peak = math.log(special.poch(df / 2, 0.5) / math.sqrt(df * math.pi))

    def _log_pdf(self, square: Array) -> Array:
        return self._log_peak - (self.df + 1) / 2 * np.log1p(square * (1 / self.df))

    def pdf_slope(self, x: Array) -> Array:
        return -(self.df + 1) * x / (self.df + x * x)

    def _mills_ratio(self, distance: Array) -> Array:
        tail = special.stdtr(self.df, -distance)
        far = tail < _UNDERFLOW
        ratio = tail * np.exp(-np.maximum(self._log_pdf(distance * distance), -700.0))
        if far.any():
            # The hypergeometric series is short this far out.
            distance, series = distance[far], 1.0
            for k in range(6, -1, -1):
                series = 1 - series * (k + 0.5) * self.df / (self.df / 2 + 1 + k) / distance**2
            ratio[far] = series * (1 / distance + distance / self.df)
        return ratio

    def quantile(self, probability: Array) -> Array:
        return special.stdtrit(self.df, probability)


class Cauchy(Cdf):
    """Student's cdf with one degree of freedom."""

    name = "cauchy"
    log_concave = False

    def terms(self, x: Array) -> CdfTerms:
        tail, spread = np.arctan2(1.0, np.abs(x)) / math.pi, 1 + x * x
        return CdfTerms(
            *_both_tails(x, tail, np.log(tail)), -np.log(math.pi * spread), -2 * x / spread
        )

    def quantile(self, probability: Array) -> Array:
        return special.stdtrit(1.0, probability)


class GumbelMin(Cdf):
    """F(x) = 1 - exp(-exp(x))."""

    name = "gumbel_min"

    def terms(self, x: Array) -> CdfTerms:
        # Where exp() would overflow, its tangent keeps the values finite and in order.
        capped = np.minimum(x, _LARGEST_EXPONENT)
        hazard = np.exp(capped) * (1 + (x - capped))
        # In the far lower tail F equals exp(x) to machine precision, so log F is linear in x.
        floored = np.maximum(hazard, _UNDERFLOW)
        log_cdf = np.where(
            hazard < _LOG_2,
            np.log(-np.expm1(-floored)),
            np.log1p(-np.exp(-np.maximum(hazard, _LOG_2))),
        )
        log_cdf += np.minimum(x - math.log(_UNDERFLOW), 0.0)
        return CdfTerms(log_cdf, -hazard, x - hazard, 1 - hazard)

    def quantile(self, probability: Array) -> Array:
        return np.log(-np.log1p(-probability))

    def log_odds(self, x: Array) -> tuple[Array, Array, Array]:
        # f / (1 - F) is exp(x), which a difference of logs would lose.
        terms = GumbelMin.terms(self, x)
        below = np.exp(terms.log_pdf - terms.log_cdf)
        slope = below + np.exp(np.minimum(x, _LARGEST_EXPONENT))
        return terms.log_cdf - terms.log_sf, slope, slope * (1 - below)


class GumbelMax(GumbelMin):
    """F(x) = exp(-exp(-x)), the reflection of Gumbel min."""

    name = "gumbel_max"

    def terms(self, x: Array) -> CdfTerms:
        mirror = super().terms(-x)
        return CdfTerms(mirror.log_sf, mirror.log_cdf, mirror.log_pdf, -mirror.pdf_slope)

    def quantile(self, probability: Array) -> Array:
        return -np.log(-np.log(probability))

    def log_odds(self, x: Array) -> tuple[Array, Array, Array]:
        value, slope, bend = super().log_odds(-x)
        return -value, slope, -bend


class ScipyCdf(Cdf):
    """A frozen continuous distribution from scipy.stats."""

    smooth = False

    def __init__(self, frozen: Any) -> None:
        arguments = [*map(str, frozen.args), *(f"{k}={v}" for k, v in frozen.kwds.items())]
        self.frozen = frozen
        self.name = f"{frozen.dist.name}({', '.join(arguments)})"
        if not np.array_equal(frozen.support(), (-np.inf, np.inf)):
            raise ValueError(
                f"cdf {self.name} lives on {tuple(np.ravel(frozen.support()).tolist())}. Use one "
                "distribution, with valid parameters, whose support is the whole real line."
            )
        self._step = 1e-5 * float(np.diff(frozen.ppf([0.25, 0.75]))[0])
        slopes = self.terms(frozen.ppf(special.expit(np.arange(-9.0, 10.0)))).pdf_slope
        self.log_concave = bool((np.diff(slopes) * self._step < 1e-12).all())

    def terms(self, x: Array) -> CdfTerms:
        frozen = self.frozen
        floor = -math.exp(_LARGEST_EXPONENT)
        with np.errstate(all="ignore"):
            # scipy gives no derivative of a density.
            log_pdfs = np.fmax(frozen.logpdf([x - self._step, x, x + self._step]), floor)
            slope = (log_pdfs[2] - log_pdfs[0]) / (2 * self._step)
            log_cdf = np.fmax(frozen.logcdf(x), floor)
            log_sf = np.fmax(frozen.logsf(x), floor)
        return CdfTerms(log_cdf, log_sf, log_pdfs[1], slope)

    def quantile(self, probability: Array) -> Array:
        return self.frozen.ppf(probability)


class ShapeEffect(NamedTuple):
    """The move in eta that changes F as a change of shape does, and its derivatives."""

    shift: Array
    shift_by_eta: Array
    shift_by_shape: Array


@lru_cache(maxsize=16)
def _student_at(log_df: float) -> Student:
    # Every block of rows asks for the same few, and each holds a table.
    return Student(math.exp(max(log_df, -20.0)))


class StudentFamily:
    """Student's cdf with log(df) as a parameter of the model."""

    name = "student"
    log_concave = False

    def at(self, log_df: float) -> Cdf:
        """Return the member with the given shape."""
        return CDFS["normal"] if log_df >= NORMAL_LIMIT else _student_at(float(log_df))

    def shape_effect(self, log_df: float, x: Array) -> ShapeEffect:
        """Differentiate F in its shape. No closed form exists, so difference the log tail."""
        step, distance = 1e-3, np.abs(x)
        members = [_student_at(min(float(log_df), NORMAL_LIMIT) + d) for d in (-step, 0.0, step)]
        log_pdfs, mills_ratios = zip(*(m.density_and_mills_ratio(distance) for m in members))
        low, mid, high = (f + np.log(ratio) for f, ratio in zip(log_pdfs, mills_ratios))
        first, second = (high - low) / (2 * step), (high - 2 * mid + low) / step**2
        mills_ratio = -np.copysign(mills_ratios[1], x)
        shift, pdf_slope = mills_ratio * first, members[1].pdf_slope(x)
        return ShapeEffect(
            shift,
            (log_pdfs[2] - log_pdfs[0]) / (2 * step) - shift * pdf_slope,
            mills_ratio * (second + first**2) - shift**2 * pdf_slope,
        )


AnyCdf = Cdf | StudentFamily

CDFS: dict[str, Cdf] = {
    cdf.name: cdf for cdf in (Logistic(), Normal(), Laplace(), Cauchy(), GumbelMin(), GumbelMax())
}
_LINK_NAMES = {
    "logit": "logistic",
    "probit": "normal",
    "cauchit": "cauchy",
    "cloglog": "gumbel_min",
    "loglog": "gumbel_max",
}


def resolve_cdf(cdf: Any) -> AnyCdf:
    """Turn a name or a frozen scipy distribution into a cdf."""
    if isinstance(cdf, Cdf | StudentFamily):
        return cdf
    if isinstance(getattr(cdf, "dist", None), stats.rv_continuous):
        return ScipyCdf(cdf)
    if not isinstance(cdf, str):
        raise ValueError(
            "cdf must be a name such as 'normal', or a frozen continuous scipy.stats distribution "
            f"such as scipy.stats.t(4), not a {type(cdf).__name__}."
        )
    if cdf == "student":
        return StudentFamily()
    if match := re.fullmatch(r"student\(\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*\)", cdf):
        if not 0 < float(match[1]) < math.inf:
            raise ValueError(f"cdf {cdf!r} needs positive, finite degrees of freedom.")
        return Student(float(match[1]))
    check_choice("cdf", cdf, [*CDFS, "student(3)", "student", *_LINK_NAMES])
    return CDFS[_LINK_NAMES.get(cdf, cdf)]
