"""What is predicted for a row: the value of `which`, as a function of its probabilities."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.expansion import Expansion
from catglm.core.expansion.pieces import running_sum
from catglm.data.columns import Table, match_labels
from catglm.data.response import Response
from catglm.inference.effects.curves import Curves
from catglm.inference.specification import OUTCOME_OPTIONS, Specification, View
from catglm.messages import as_list, check_choice, listing

# A cumulative probability this near a share, relatively, equals it but for the solver's tolerance.
_TIE = 1e-9

Heights = Callable[[Array], Array]


def _unchanged(values: Expansion) -> Expansion:
    return values


@dataclass(frozen=True, eq=False)
class Outcome:
    """Some values for each row, with their labels and their range.

    Attributes
    ----------
    view : View
        What they are computed from, usually the probabilities.
    words : Index
        The labels as rows of a table. They leave out a last value that is constant.
    curves : Curves, optional
        If given, the values do not cost a probability for every category.
    """

    view: View
    labels: pd.Index
    words: pd.Index
    transform: Callable[[Expansion], Expansion] = _unchanged
    lowest: float = 0.0
    highest: float = 1.0
    curves: Curves | None = None

    def values(self, params: Array, table: Table) -> Array:
        """Return the outcome on a block of rows."""
        return self.transform(Expansion(self.view.values(params, table))).values

    def expand(self, params: Array, table: Table) -> Expansion:
        """Return the outcome with its derivatives."""
        return self.transform(self.view.expand(params, table))

    @property
    def is_distribution(self) -> bool:
        """Whether the values are the view's own."""
        return self.transform is _unchanged


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantiles(Outcome):
    """Quantiles, which invert the cumulative probabilities that `transform` gives."""

    shares: Array
    scores: Array
    interpolate: bool

    @property
    def _targets(self) -> Array:
        return self.shares * (1 - _TIE)

    def invert(self, cumulative: Array, shape: Array | None = None) -> Array:
        """Return where curves (J, n) reach each share. `shape` is the curve that a band is for."""
        reached = np.array([(cumulative >= share).argmax(axis=0) for share in self._targets])
        curve, own = (
            partial(np.take_along_axis, c, axis=0)
            for c in (cumulative, cumulative if shape is None else shape)
        )
        return self._placed(reached, curve, own) + 0 * cumulative[0]

    def _placed(self, reached: Array, curve: Heights, shape: Heights) -> Array:
        if not self.interpolate:
            return self.scores[reached]
        last = len(self.scores) - 1
        first, final = (shape(np.full_like(reached, at)) for at in (0, last - 1))

        def knot(at: Array) -> tuple[Array, Array]:
            # A step is put at its own value in the lower tail, and at the next in the upper.
            lean = np.nan_to_num((shape(at) - first) / (final - first)).clip(0, 1)
            own, following = (self.scores[(at + step).clip(0, last)] for step in (0, 1))
            return np.where(at < 0, 0.0, curve(at)), own + lean * (following - own)

        (low, start), (high, end) = knot(reached - 1), knot(reached)
        return start + (end - start) * (self.shares[:, None] - low) / (high - low)

    def values(self, params: Array, table: Table) -> Array:
        if self.curves is None:
            return self.invert(super().values(params, table))
        reached, heights = self.curves.reaching(self._targets[:, None], params, table)
        return self._placed(reached, heights, heights)


def category_index(response: Response) -> pd.Index:
    """Return the categories as the labels of a frame."""
    return pd.Index(list(response.categories), tupleize_cols=False)


def written(value: object) -> str:
    """Write a value in a label."""
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _in_words(sign: str, values: list[Any]) -> pd.Index:
    words = pd.Index([f"{sign} {written(value)}" for value in values])
    return words if words.is_unique else pd.Index([f"{sign} {value}" for value in values])


def _is_numeric(response: Response) -> bool:
    return all(isinstance(category, Real) for category in response.categories)


def _scores(response: Response, scores: Any, purpose: str) -> Array:
    categories = response.categories
    if scores is None:
        response.require_order(purpose)
        scores = categories if _is_numeric(response) else range(1, len(categories) + 1)
    elif hasattr(scores, "keys"):
        scores = [scores.get(category, np.nan) for category in categories]
    values = np.asarray(scores, float)
    if values.shape != (len(categories),) or not np.isfinite(values).all():
        raise ValueError(f"scores needs a number for each of the {len(categories)} categories.")
    return values


def _running(probabilities: Expansion) -> Expansion:
    """Return P(Y <= j), whose last is exactly 1."""
    sums = probabilities.cumsum()
    values = np.minimum(sums.values, 1.0)
    values[-1] = 1 + 0 * values[-1]
    return sums.chain(values, np.append(np.ones(len(values) - 1), 0.0)[:, None])


def _probabilities(view: View, response: Response, curves: Curves | None) -> Outcome:
    return Outcome(view, view.labels, view.labels)


def _cumulative(view: View, response: Response, curves: Curves | None) -> Outcome:
    response.require_order("which='cumulative'")
    return Outcome(view, view.labels, _in_words("<=", list(response.categories[:-1])), _running)


def _mean(view: View, response: Response, curves: Curves | None, scores: Any = None) -> Outcome:
    values, labels = _scores(response, scores, "which='mean'"), pd.Index(["mean"])
    outcome = Outcome(view, labels, labels, lowest=values.min(), highest=values.max())
    if curves is not None:
        return replace(outcome, view=curves.mean(labels, values), curves=curves)
    return replace(outcome, transform=lambda pi: pi.weighted_sum(values[None, :, None]))


def _last_not_above(response: Response, thresholds: list[Any]) -> Array:
    """Return the position of the last category that does not exceed each threshold, or -1."""
    categories = response.categories
    positions = match_labels(thresholds, categories)
    others = [value for value, position in zip(thresholds, positions) if position < 0]
    numbers = _is_numeric(response) and (np.diff(categories) > 0).all()
    if wrong := [v for v in others if not (numbers and isinstance(v, Real) and v == v)]:
        valid = "numbers" if numbers else f"among the categories {listing(categories)}"
        raise ValueError(f"threshold must be {valid}, not {listing(wrong, 3)}.")
    if others:
        positions[positions < 0] = np.searchsorted(categories, others, "right") - 1
    return positions


def _exceedance(
    view: View, response: Response, curves: Curves | None, threshold: Any = None
) -> Outcome:
    response.require_order("which='exceedance'")
    thresholds = list(response.categories[:-1]) if threshold is None else as_list(threshold)
    if not thresholds:
        raise ValueError("threshold is empty. Give one or more values.")
    positions = _last_not_above(response, thresholds)
    varies = (positions >= 0) & (positions < len(response.categories) - 1)

    def above(probabilities: Expansion) -> Expansion:
        # Summed from the top, so that a far tail keeps its digits.
        tails = np.minimum(running_sum(probabilities.values[::-1])[::-1], 1.0)
        values = np.where(varies[:, None], tails[(positions + 1) * varies], 0 * tails[0])
        values[positions < 0] += 1.0
        return probabilities.cumsum().take(np.where(varies, positions, -1)).chain(values, -1.0)

    labels = _in_words(">", thresholds)
    if curves is not None and len(labels) < curves.width:
        return Outcome(curves.exceedance(labels, positions), labels, labels, curves=curves)
    return Outcome(view, labels, labels, above)


def _quantile(
    view: View,
    response: Response,
    curves: Curves | None,
    q: Any = 0.5,
    scores: Any = None,
    interpolate: bool = False,
) -> Outcome:
    response.require_order("which='quantile'")
    shares = as_list(q)
    if not shares or not all(isinstance(share, Real) and 0 < float(share) < 1 for share in shares):
        raise ValueError(f"q must be one or more numbers between 0 and 1, not {q!r}.")
    if scores is None and not _is_numeric(response):
        raise ValueError(
            f"which='quantile' needs numbers, and {response.name} has labels. Pass scores=, with"
            " a number for each category."
        )
    values = _scores(response, scores, "which='quantile'")
    if (np.diff(values) < 0).any():
        raise ValueError("which='quantile' needs scores that rise with the categories' order.")
    labels = pd.Index(shares, name="q")
    return Quantiles(
        view,
        labels,
        labels,
        _running,
        values[0],
        values[-1],
        curves,
        shares=np.array(shares, float),
        scores=values,
        interpolate=bool(interpolate),
    )


_OUTCOMES: dict[str, Callable[..., Outcome]] = {
    "prob": _probabilities,
    "cumulative": _cumulative,
    "exceedance": _exceedance,
    "mean": _mean,
    "quantile": _quantile,
}


def model_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are for the kind of model, and not for the outcome."""
    return {name: value for name, value in options.items() if name not in OUTCOME_OPTIONS}


def outcome_of(
    specification: Specification, which: str, options: Mapping[str, Any], also: tuple[str, ...] = ()
) -> Outcome:
    """Describe what `which` names. `also` has the names that the caller handles itself."""
    views = specification.views()
    check_choice("which", which, (*_OUTCOMES, *also, *views))
    own = {name: options[name] for name in OUTCOME_OPTIONS if options.get(name) is not None}
    if which not in OUTCOME_OPTIONS["scores"]:
        own.pop("scores", None)  # One set of scores may be passed along with every `which`.
    for name in own:
        if which not in OUTCOME_OPTIONS[name]:
            raise ValueError(
                f"{name}= goes with which={OUTCOME_OPTIONS[name][0]!r}, not {which!r}."
            )
    if (view := views.get(which)) is not None:
        bounds = (0.0, 1.0) if view.is_probability else (-np.inf, np.inf)
        return Outcome(view, view.labels, view.labels, _unchanged, *bounds)
    response = specification.response
    view = View(category_index(response), specification.probabilities, specification.expand, True)
    return _OUTCOMES.get(which, _probabilities)(view, response, Curves.of(specification), **own)
