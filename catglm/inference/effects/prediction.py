"""Predicted probabilities and mean scores, with standard errors and intervals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from catglm.core import Array
from catglm.core.expansion.variances import Propagation
from catglm.core.rows import block_slices
from catglm.core.threads import map_blocks
from catglm.data.columns import Table
from catglm.data.response import Response
from catglm.formula.new_data import NewRows
from catglm.inference.hypotheses.wald import critical_value
from catglm.inference.protocol import Fit
from catglm.inference.specification import Specification
from catglm.messages import CrossingWarning, check_choice, warn

OUTCOMES = ("prob", "cumulative", "mean")


class Outcome(NamedTuple):
    """A linear function of the probabilities, with its labels and its range."""

    labels: pd.Index
    combine: Callable[[Array], Array]
    lowest: float = 0.0
    highest: float = 1.0
    ends_at_one: bool = False


def category_index(response: Response) -> pd.Index:
    """Return the categories as the labels of a frame."""
    return pd.Index(list(response.categories), tupleize_cols=False)


def outcome_of(response: Response, which: str, scores: Any = None) -> Outcome:
    """Describe category probabilities, cumulative probabilities or the mean score."""
    check_choice("which", which, OUTCOMES)
    if which == "prob":
        return Outcome(category_index(response), np.asarray)
    if which == "cumulative" or scores is None:
        response.require_order(f"which={which!r}")
    if which == "cumulative":
        return Outcome(category_index(response), partial(np.cumsum, axis=0), ends_at_one=True)
    if scores is None:
        numeric = all(isinstance(category, int | float) for category in response.categories)
        scores = response.categories if numeric else range(1, len(response.categories) + 1)
    elif hasattr(scores, "keys"):
        scores = [scores.get(category, np.nan) for category in response.categories]
    values = np.asarray(scores, float)
    if values.shape != (len(response.categories),) or not np.isfinite(values).all():
        raise ValueError(
            f"scores needs a number for each of the {len(response.categories)} categories."
        )
    return Outcome(
        pd.Index(["mean"]), partial(np.tensordot, values[None], axes=1), values.min(), values.max()
    )


def by_blocks(function: Callable[[Table], Array], table: Table, width: int) -> Array:
    """Join a function's values (..., n) on blocks of rows, so that its work fits in memory."""
    slices, result = block_slices(len(table), width), None
    if len(slices) == 1:
        return next(map_blocks(function, [table]))
    for rows, values in zip(slices, map_blocks(lambda rows: function(table.take(rows)), slices)):
        if result is None:
            result = np.empty((*values.shape[:-1], len(table)))
        result[..., rows] = values
    assert result is not None
    return result


def row_width(specification: Specification, power: int = 1) -> int:
    """Estimate the numbers held for a row by work that grows as J to this `power`."""
    return len(specification.response.categories) ** power + min(len(specification.names), 256)


def probabilities(specification: Specification, params: Array, table: Table) -> Array:
    """Return pi, (J, n), with NaN where cumulative curves cross."""
    return by_blocks(partial(specification.probabilities, params), table, row_width(specification))


def warn_of_crossing(values: Array, unit: str = "rows") -> Array:
    """Return values (..., n) of complete rows, after warning of any that are NaN."""
    if count := int(np.isnan(values).any(axis=tuple(range(values.ndim - 1))).sum()):
        warn(
            f"The cumulative curves cross in {count:,} of these {unit}, where the model gives no "
            "probabilities, so the results there are NaN. Make the local terms global, use "
            "another ratio, or stay within the range of the fitted data.",
            CrossingWarning,
        )
    return values


def refuse_lone_offset(offset: Any) -> None:
    """Raise a ValueError if an offset was given without new data."""
    if offset is not None:
        raise ValueError("offset= goes with new data. The fitted rows keep their own offset.")


def rows_to_predict(fit: Fit, new: Any, offset: Any = None) -> NewRows:
    """Read new data, or with None return the rows that were fitted."""
    if new is not None:
        scope = fit.specification.open(new, offset)
        scope.require_memory("Anything but predict()")
        return fit.specification.read(scope)
    refuse_lone_offset(offset)
    rows = fit.sample.in_memory("Predicting the fitted rows").by_row()
    return NewRows(rows.table, rows.index)


@dataclass(frozen=True, repr=False)
class Prediction:
    """Predictions and their standard errors.

    Attributes
    ----------
    predicted, se : DataFrame
        A row for each input row, and a column for each category (or just "mean").
    """

    predicted: pd.DataFrame
    se: pd.DataFrame
    _outcome: Outcome

    def conf_int(self, alpha: float = 0.05) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return lower and upper limits. They are symmetric in the logit, so stay in range."""
        limits = bounded_limits(self.predicted.to_numpy(), self.se.to_numpy(), self._outcome, alpha)
        lower, upper = (pd.DataFrame(limit, self.se.index, self.se.columns) for limit in limits)
        return lower, upper

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return `predicted`, `se`, `lower` and `upper`, indexed by row and category."""
        frames = dict(
            zip(
                ("predicted", "se", "lower", "upper"),
                (self.predicted, self.se, *self.conf_int(alpha)),
            )
        )
        index, labels = self.se.index, self.se.columns
        if len(labels) > 1:
            index = pd.MultiIndex.from_product(
                [index.to_flat_index(), labels], names=[index.name, "category"]
            )
        return pd.DataFrame(
            {name: frame.to_numpy().ravel() for name, frame in frames.items()}, index
        )

    def __repr__(self) -> str:
        return repr(self.summary_frame())

    def _repr_html_(self) -> str:
        return self.summary_frame()._repr_html_()


def bounded_limits(
    values: Array, errors: Array, outcome: Outcome, alpha: float
) -> tuple[Array, Array]:
    """Return Wald limits computed on the logit scale of the outcome's range."""
    span = outcome.highest - outcome.lowest
    with np.errstate(all="ignore"):
        share = np.clip((values - outcome.lowest) / span, 0.0, 1.0)
        inside = (share > 0) & (share < 1 - 1e-14)
        margin = np.where(
            inside, critical_value(alpha) * errors / (span * share * (1 - share)), 0 * errors
        )
        lower, upper = (
            outcome.lowest + span * special.expit(special.logit(share) + side * margin)
            for side in (-1, 1)
        )
    return np.minimum(lower, values), np.maximum(upper, values)


def is_arbitrary(fit: Fit, gradients: Array) -> Array:
    """Mark the values, given their gradients (..., k), that separation leaves undetermined."""
    return np.abs(gradients @ fit.estimate.ridge).sum(axis=-1) > 1e-6


def get_prediction(
    fit: Fit, new: Any = None, which: str = "prob", *, scores: Any = None, offset: Any = None
) -> Prediction:
    """Predict with standard errors and intervals, by the delta method.

    Parameters
    ----------
    new : DataFrame, optional
        By default, the rows that were fitted.
    which : {"prob", "cumulative", "mean"}
    scores, offset
        As for `predict`.

    Returns
    -------
    Prediction
        A probability that separation drives to 0 or 1, or leaves open, has a NaN standard error.
    """
    specification = fit.specification
    params = fit.estimate.params
    propagation = Propagation(fit.covariance.matrix)
    outcome = outcome_of(specification.response, which, scores)
    rows = rows_to_predict(fit, new, offset)

    def with_errors(table: Table) -> Array:
        expansion = specification.expand(params, table)
        if which != "prob":
            expansion = (
                expansion.cumsum()
                if which == "cumulative"
                else expansion.weighted_sum(outcome.combine(np.eye(len(expansion)))[:, :, None])
            )
        errors = np.sqrt(propagation.variances(expansion))
        errors[sum(np.abs(expansion.along(d)) for d in fit.estimate.ridge.T) > 1e-6] = np.nan
        return np.stack([expansion.values, errors + 0 * expansion.values])

    width = len(specification.response.categories) * len(params)
    values, errors = warn_of_crossing(by_blocks(with_errors, rows.table, width))
    values = values.clip(outcome.lowest, outcome.highest)
    if fit.estimate.diverging.any():
        errors[np.minimum(values - outcome.lowest, outcome.highest - values) < 1e-6] = np.nan
    if outcome.ends_at_one:
        values[-1], errors[-1] = 1 + 0 * values[-1], 0 * values[-1]
    predicted, se = (
        pd.DataFrame(rows.spread(part).T, rows.index, outcome.labels, copy=False)
        for part in (values, errors)
    )
    return Prediction(predicted, se, outcome)


def predict(
    specification: Specification, params: Array, which: str, scores: Any, rows: NewRows
) -> pd.DataFrame | pd.Series:
    """Return what `which` names, for each row."""
    views = specification.views()
    check_choice("which", which, (*OUTCOMES, "class", *views))
    if which in views:
        labels, function, *_ = views[which]
        values = by_blocks(partial(function, params), rows.table, row_width(specification))
        return pd.DataFrame(rows.spread(warn_of_crossing(values)).T, rows.index, labels, copy=False)
    outcome = outcome_of(specification.response, "prob" if which == "class" else which, scores)
    values = outcome.combine(
        rows.spread(warn_of_crossing(probabilities(specification, params, rows.table)))
    )
    if which == "class":
        codes = np.where(np.isnan(values[0]), -1, values.argmax(axis=0))
        return pd.Series(
            pd.Categorical.from_codes(
                codes, category_index(specification.response), specification.response.has_order
            ),
            rows.index,
            name=specification.response.name,
        )
    if which == "mean":
        return pd.Series(values[0], rows.index, name="mean")
    return pd.DataFrame(
        np.minimum(values, 1.0, out=values).T, rows.index, outcome.labels, copy=False
    )
