"""Odds ratios and hazard ratios: of each coefficient, or of a variable through all its terms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from catglm.core import Array
from catglm.inference.effects.averages import Averager
from catglm.inference.effects.coefficients import slope_estimates
from catglm.inference.effects.contrasts import Pairs, adjustment, warn_of_averages
from catglm.inference.effects.estimates import LOG, Estimates
from catglm.inference.effects.meanings import CURVE, PLAIN, Meanings
from catglm.inference.effects.multiplicity import Family
from catglm.inference.effects.outcomes import outcome_of
from catglm.inference.effects.scenarios import (
    Scenarios,
    beside,
    fitted_population,
    named_subgroups,
    value_labels,
    without_repeats,
)
from catglm.inference.effects.standardization import group_averages, group_values
from catglm.inference.effects.table import heading
from catglm.inference.effects.variables import chosen_columns, describe_variable, factors_of
from catglm.inference.hypotheses.intervals import conf_int
from catglm.inference.parameters import Parameter, qualified
from catglm.inference.protocol import Component, Fit
from catglm.messages import EstimabilityWarning, check_choice, warn

_PURPOSE = "An odds ratio by variable"


class Row(NamedTuple):
    """A row of odds ratios: what it is of, its role as in `meanings`, and "odds" or "hazard"."""

    parameter: Parameter
    role: str
    meaning: str
    kind: str | None


@dataclass(frozen=True)
class OddsRatios:
    """The logs of some ratios. A row whose role is `CURVE` is no ratio, and has only a p-value."""

    _estimates: Estimates
    index: pd.Index
    rows: list[Row]
    families: list[Family]

    def frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the table that users see."""
        values, errors, df = np.broadcast_arrays(*self._estimates)
        pvalues, critical = np.empty((2, len(values)))
        for family in set(self.families):
            at = np.array([own == family for own in self.families])
            with np.errstate(all="ignore"):
                pvalues[at] = family.pvalues((values / errors)[at, None], df[at, None])[:, 0]
            critical[at] = family.critical(alpha, df[at])
        kinds = {row.kind for row in self.rows} - {None}
        name = f"{kinds.pop()}_ratio" if len(kinds) == 1 else "ratio" if kinds else "odds_ratio"
        ratios = (LOG.natural(self._estimates)[0], *LOG.limits(self._estimates, critical))
        table = pd.DataFrame(np.column_stack(ratios), self.index, [name, "lower", "upper"])
        table.iloc[np.flatnonzero([row.role == CURVE for row in self.rows])] = np.nan
        return table.assign(pvalue=pvalues, meaning=[row.meaning for row in self.rows])


class _Request(NamedTuple):
    variable: Any
    by_cut: bool
    values: Any = None
    at: Any = "overall"
    within: Any = None
    contrast: str = "reference"
    adjust: str | None = None


def _row_names(rows: list[Row]) -> pd.Index:
    return pd.Index([qualified(row.parameter.node, row.parameter.name) for row in rows])


def blanks(parts: Mapping[str | None, Component], parameters: Sequence[Parameter]) -> Array:
    """Return 1 for each coefficient, or NaN if the data lack the comparison that it names."""
    confounded = {node: part.specification.confounded for node, part in parts.items()}
    lacking = np.array([p.column in confounded[p.node] for p in parameters], bool)
    if lacking.any():
        warn(
            f"{lacking.sum():,} of these comparisons are NaN: they need a level or a combination of"
            " levels that the fitted data lack. Choose a baseline that occurs, or use variable=.",
            EstimabilityWarning,
        )
    return np.where(lacking, np.nan, 1.0)


def _of_coefficients(meanings: list[Meanings], by_cut: bool) -> OddsRatios:
    parts, rows = [], []
    for own in meanings:
        parameters, estimates = slope_estimates(own.part, by_cut)
        signs = own.direction * blanks({None: own.part}, parameters)
        parts.append(estimates._replace(values=estimates.values * signs))
        kind = None if own.obstacle else own.kind
        rows += [Row(p._replace(node=own.node), *own.of(p), kind) for p in parameters]
    return OddsRatios(Estimates.concatenate(parts), _row_names(rows), rows, [Family()] * len(rows))


def _modifiers(meanings: list[Meanings], name: str) -> list[str]:
    """List the other variables in the terms that read a variable."""
    found = (own.reads(term) for own in meanings for term in own.terms.get(name, ()))
    return [other for other in dict.fromkeys(o for names in found for o in names) if other != name]


def _default_subgroups(fit: Fit, meanings: list[Meanings], name: str, at: Any) -> list[str]:
    """List the factors that modify a variable's effect, and that `at` leaves free."""
    specification, fitted = fit.specification, fitted_population(fit, _PURPOSE)
    free = specification.variables.keys() - (at if isinstance(at, Mapping) else ())
    modifiers = (other for other in _modifiers(meanings, name) if other in free)
    return [m for m in modifiers if not describe_variable(specification, fitted, m).continuous]


def _comparisons(
    scenarios: Scenarios, name: str, values: Any, contrast: str
) -> tuple[Pairs, list[str]]:
    """Choose a variable's values: its levels, a unit rise along a line, or quartiles of a curve."""
    specification, fitted = scenarios.specification, scenarios.fitted
    own = group_values(scenarios, name, values)[name]
    if values is None and describe_variable(specification, fitted, name).smooth:
        bare = (known := specification.variables[name], f"center({known})")
        if all(factor.code in bare for factor in factors_of(specification, name)):
            start = fitted.quantiles(name, 0.5).item()
            return Pairs.of(value_labels([start, start + 1], name), contrast), [name]
        own = own[:: max(1, len(own) - 1)]
    if len(own) < 2:
        raise ValueError(f"An odds ratio needs two values of {name}. Give them as values=[a, b].")
    pairs = Pairs.of(value_labels(own, name), contrast)
    return pairs, [f"{name}[{label}]" for label in pairs.named("vs")]


def _log_ratios(own: Meanings, scenarios: Scenarios, pairs: Pairs, n_equations: int) -> Estimates:
    """Contrast the first equations' average eta, giving (scenarios, equations, pairs)."""
    name = str(pairs.labels.name)
    specification = own.specification.for_averages()
    outcome = outcome_of(specification, "linear", {})
    outcome = replace(outcome, transform=lambda eta: eta.take(slice(n_equations)))
    # Terms without the variable cancel, so rows differ only in its modifiers.
    modifiers = _modifiers([own], specification.variables[name])
    read = {column for column, known in specification.variables.items() if known in modifiers}
    ignored = scenarios.fitted.table.columns.keys() - read
    groups = [replace(group, draw=None) for group in scenarios.groups]
    if specification.estimable(scenarios.fitted.table) is None:
        groups = [without_repeats(specification, group, ignored) for group in groups]
    averages = group_averages(
        Averager(own.part, specification, outcome),
        replace(scenarios, groups=groups),
        {name: list(pairs.labels)},
    )
    matrix = sparse.kron(sparse.eye_array(len(scenarios)), pairs.matrix())
    sign = own.likelihood.predictor.sign * own.direction
    differences = averages.combined(sign * sparse.kron(matrix, sparse.eye_array(n_equations)))
    warn_of_averages([differences.gaps], n_equations)
    shaped = differences.estimates(own.part).reshaped(len(scenarios), -1, n_equations)
    return Estimates(*(np.swapaxes(part, 1, 2).reshape(len(scenarios), -1) for part in shaped))


def _variable_rows(
    own: Meanings, scenarios: Scenarios, name: str, labels: list[str], by_cut: bool
) -> tuple[list[Row], int]:
    """Describe a variable's comparisons in each equation that differs, and count the equations."""
    known = own.specification.variables[name]
    terms = own.terms[known]
    effects = {p.effect for p in own.specification.parameters if p.term in terms}
    parallel = effects == {"global"} and known == name and not by_cut
    categories = [None] if parallel else own.part.equations[:-1]
    free = [other for other in _modifiers([own], known) if other not in scenarios.fixed]
    averaged = f", averaged (as logs) over {' and '.join(free)}" if free else ""
    rows = [
        Row(
            Parameter(
                label if category is None else f"{label}[{category}]",
                "global" if category is None else "local",
                (name,),
                label,
                category,
                own.node,
            ),
            PLAIN,
            own.event(category) + averaged,
            own.kind,
        )
        for category in categories
        for label in labels
    ]
    return rows, len(categories)


def _of_variable(
    meanings: list[Meanings], scenarios: Scenarios, name: str, request: _Request
) -> OddsRatios:
    using = [own for own in meanings if own.specification.variables.get(name) in own.terms]
    if not (usable := [own for own in using if not own.obstacle]):
        reason = using[0].obstacle if using else "it is in no term of the location"
        raise ValueError(f"No odds ratios for {name}: {reason}. Use standardized().")
    values = request.values.get(name) if isinstance(request.values, Mapping) else request.values
    pairs, labels = _comparisons(scenarios, name, values, request.contrast)
    family = adjustment(request.adjust, request.contrast, pairs)
    parts, rows = [], []
    for own in usable:
        own_rows, count = _variable_rows(own, scenarios, name, labels, request.by_cut)
        parts.append(_log_ratios(own, scenarios, pairs, count))
        rows += own_rows
    index = beside(scenarios.labels, _row_names(rows).rename("variable"))
    estimates = Estimates(*(np.hstack(arrays).ravel() for arrays in zip(*parts)))
    # One alternative's attribute leaves the odds between the others as they are.
    moved = (estimates.errors != 0) | (scenarios.specification.variables[name] == name)
    rows = list(compress(rows * len(scenarios), moved))
    return OddsRatios(estimates.take(moved), index[moved], rows, [family] * len(rows))


def _flat(index: pd.Index) -> pd.Index:
    """Put the subgroups into the labels, as in "arm[b vs a] | visit = 2"."""
    if index.nlevels == 1:
        return index
    groups = index.droplevel(-1)
    labels = zip(index.get_level_values(-1), groups)
    return pd.Index(
        [f"{name} | {heading(groups, group)}" for name, group in labels], name="variable"
    )


def _of_variables(fit: Fit, meanings: list[Meanings], request: _Request) -> OddsRatios:
    variables, at = fit.specification.variables, request.at
    if request.variable is None:
        fixed = {*(at if isinstance(at, Mapping) else ()), *named_subgroups(request.within)}
        names = [name for name in variables if name not in fixed]
    else:
        names = chosen_columns(fit.specification, request.variable)
    if not names:
        raise ValueError("No variable is left to compare. Name one as variable=.")
    if len(names) > 1 and not isinstance(request.values, Mapping | None):
        raise ValueError("With several variables, values is a dict of lists, by variable.")
    parts = []
    for name in names:
        within = request.within
        if within is None:
            within = _default_subgroups(fit, meanings, name, at) or None
        scenarios = Scenarios.read(fit, fit.specification, at, within, _PURPOSE)
        parts.append(_of_variable(meanings, scenarios, name, request))
    indexes = [part.index for part in parts]
    if any(index.names != indexes[0].names for index in indexes):
        indexes = [_flat(index) for index in indexes]
    return OddsRatios(
        Estimates.concatenate([part._estimates for part in parts]),
        indexes[0].append(indexes[1:]),
        [row for part in parts for row in part.rows],
        [family for part in parts for family in part.families],
    )


def log_odds_ratios(
    fit: Fit, variable: Any = None, *, by_cut: bool = False, **options: Any
) -> OddsRatios:
    """Estimate what `odds_ratios` tabulates."""
    meanings = [Meanings(fit, node) for node in fit.components]
    if all(own.obstacle for own in meanings):
        raise ValueError(
            f"No odds ratios: {meanings[0].obstacle}. Use get_margeff() or standardized()."
        )
    options = {name: value for name, value in options.items() if value is not None}
    if variable is None and not options:
        return _of_coefficients(meanings, by_cut)
    return _of_variables(fit, meanings, _Request(variable, by_cut, **options))


def _profile_limits(fit: Fit, rows: list[Row], alpha: float) -> Iterator[Any]:
    for node, part in fit.components.items():
        own = Meanings(fit, node)
        parameters = [
            row.parameter for row in rows if row.parameter.node == node and row.role != CURVE
        ]
        if any(p.effect == "stereotype" for p in parameters):
            raise ValueError(
                "A stereotype slope is a product of parameters, with no profile. Use method='wald'."
            )
        if names := [p.column if p.effect == "global" else p.name for p in parameters]:
            limits = conf_int(part, alpha, "profile", list(dict.fromkeys(names))).loc[names]
            yield from own.direction * limits.to_numpy()[:, :: int(own.direction)]


def odds_ratios(
    fit: Fit,
    alpha: float = 0.05,
    *,
    variable: Any = None,
    values: Any = None,
    at: Any = None,
    within: Any = None,
    contrast: str | None = None,
    adjust: str | None = None,
    method: str = "wald",
    by_cut: bool = False,
) -> pd.DataFrame:
    """Return odds ratios (logistic cdf) or hazard ratios (Gumbel min), with their direction.

    With no `variable`, `at` or `within`, there is a row for each slope.

    Parameters
    ----------
    alpha : float
        One minus the coverage of the intervals.
    variable : str or list of str, optional
        Compare values of a variable through all its terms, interactions and splines included.
    values : list or dict of lists, optional
        The values; the first is the baseline. By default a factor's levels, a unit rise in a number
        that enters as a line, or the quartiles of one that enters as a curve.
    at, within
        As for `get_margeff`. By default `within` has the factors that the variable interacts with.
        Over any other variable that it interacts with, the log ratio is averaged.
    contrast, adjust
        As for `standardized`.
    method : {"wald", "profile"}
        Profile intervals are for the slopes.
    by_cut : bool
        Repeat each global effect for each equation.

    Returns
    -------
    DataFrame
        `odds_ratio` (or `hazard_ratio`, or `ratio` if a tree has both), `lower`, `upper`,
        `pvalue`, and in `meaning` what the ratio multiplies. A spline's columns have no ratio.

    Raises
    ------
    ValueError
        If exp(b) has no such meaning. In a tree, such nodes get NaN and the reason.
    """
    check_choice("method", method, ("wald", "profile"))
    if isinstance(alpha, str):
        raise ValueError(f"The first argument is alpha. Write odds_ratios(variable={alpha!r}).")
    options = {"values": values, "at": at, "within": within, "contrast": contrast, "adjust": adjust}
    if method == "profile" and any(value is not None for value in (variable, *options.values())):
        raise ValueError(
            "A profile interval is for one coefficient. Use method='wald' by variable."
        )
    ratios = log_odds_ratios(fit, variable, by_cut=by_cut, **options)
    table = ratios.frame(alpha)
    if method == "profile":
        limits = np.reshape(list(_profile_limits(fit, ratios.rows, alpha)), (-1, 2))
        with np.errstate(over="ignore"):
            table.loc[[row.role != CURVE for row in ratios.rows], ["lower", "upper"]] = np.exp(
                limits
            )
    return table
