"""Predictions averaged with every row put in each group in turn, and comparisons of the groups."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from catglm.core import Array
from catglm.core.expansion import Expansion
from catglm.inference.effects.averages import Averager, Averages
from catglm.inference.effects.contrasts import Pairs, adjustment, fit_note, warn_of_averages
from catglm.inference.effects.estimates import LOG, LOGIT, PLAIN, Bounded, Scale
from catglm.inference.effects.multiplicity import Family
from catglm.inference.effects.outcomes import Outcome, model_options, outcome_of
from catglm.inference.effects.scenarios import Scenarios, beside, combinations_of, without_repeats
from catglm.inference.effects.table import Effects
from catglm.inference.effects.variables import as_dummy, describe_variable
from catglm.inference.progress import progress_bar
from catglm.inference.protocol import Fit
from catglm.inference.report import Report, Reportable, Section
from catglm.messages import as_list

_ABSENT = {
    "ratios": "Ratios are for probabilities, or for a mean of scores that are 0 or more.",
    "win_probability": (
        "A win probability needs a response whose categories have an order (pass categories=[...]),"
        " and which='prob' or 'cumulative'."
    ),
    "differences_of_differences": (
        "Differences of differences need a second variable with two or more values: in by, in"
        " within, or as a list in at."
    ),
}


@dataclass(frozen=True, repr=False)
class Standardized(Reportable):
    """Average predictions with everyone put in each group in turn, and comparisons of them.

    Each attribute is an `Effects`, with `estimate`, `se`, `summary_frame()` and `summary()`.
    """

    _tables: dict[str, Effects]

    def _table(self, name: str) -> Effects:
        if name not in self._tables:
            raise AttributeError(_ABSENT[name])
        return self._tables[name]

    @property
    def means(self) -> Effects:
        """A row for each group."""
        return self._table("means")

    @property
    def differences(self) -> Effects:
        """The later group of each comparison less the earlier."""
        return self._table("differences")

    @property
    def ratios(self) -> Effects:
        """The later group over the earlier, with intervals and tests on the log scale."""
        return self._table("ratios")

    @property
    def win_probability(self) -> Effects:
        """P(the later group has the higher category) + P(a tie) / 2, tested against 1/2."""
        return self._table("win_probability")

    @property
    def differences_of_differences(self) -> Effects:
        """How the first variable's differences change with all that else varies."""
        return self._table("differences_of_differences")

    def summary(self, alpha: float = 0.05) -> Report:
        """Return the means and their differences, to read."""
        means, differences = self.means.summary(alpha), self.differences.summary(alpha)
        others = [name for name in _ABSENT if name in self._tables]
        notes = [*differences.sections[-1].rows]
        notes += [[f"See also {', '.join(f'.{name}' for name in others)}."]] * bool(others)
        compared = differences.sections[0]._replace(title=differences.title)
        return Report(means.title, [means.sections[0], compared, Section("notes", notes)])


def group_values(scenarios: Scenarios, by: Any, values: Any) -> dict[str, list[Any]]:
    """Return the values that each variable of `by` takes."""
    if isinstance(by, Mapping):
        by, values = list(by), by
    names = as_list(by)
    if not names or len(set(names)) < len(names):
        raise ValueError("by takes one variable, or a list of different ones.")
    if not isinstance(values, Mapping):
        if values is not None and len(names) > 1:
            raise ValueError(
                "With several variables in by, values is a dict of lists, by variable."
            )
        values = {names[0]: values}
    if extra := [name for name in values if name not in names]:
        raise ValueError(f"values has {extra[0]!r}, which is not in by. Add it there, or use at=.")
    fitted, found = scenarios.fitted, {}
    for name in names:
        variable = as_dummy(fitted, describe_variable(scenarios.specification, fitted, name))
        if name in scenarios.fixed:
            raise ValueError(f"{name} defines the groups, so leave it out of at and within.")
        own = values.get(name)
        if own is None:
            own = variable.values or np.unique(fitted.quantiles(name, [0.25, 0.5, 0.75])).tolist()
        found[name] = as_list(own)
        if not found[name]:
            raise ValueError(f"values for {name} is empty. Give one or more.")
    return found


def group_averages(averager: Averager, scenarios: Scenarios, by: dict[str, list[Any]]) -> Averages:
    """Average in each scenario, with the rows put in each group."""

    def each() -> Iterator[Averages]:
        for population in scenarios:
            population = without_repeats(averager.specification, population, by)
            for values in itertools.product(*by.values()):
                for name, value in zip(by, values):
                    population = population.setting(name, value)
                yield averager.of(population)

    shown = progress_bar(each(), "Standardizing", unit="groups")
    shown.total = len(scenarios) * int(np.prod([len(values) for values in by.values()]))
    return Averages.concatenate(list(shown))


def _with_distribution(outcome: Outcome) -> Outcome:
    """Put the probabilities after an outcome's own values, unless they are those."""
    if outcome.is_distribution:
        return outcome
    return replace(outcome, transform=lambda pi: Expansion.stack([outcome.transform(pi), pi]))


def _win_logits(distributions: Averages, size: int, earlier: Array, later: Array) -> Averages:
    """Compare pairs of distributions, of `size` probabilities each."""
    pi = distributions.values.reshape(-1, size)
    below = pi.cumsum(axis=1) - pi / 2
    above = pi[:, ::-1].cumsum(axis=1)[:, ::-1] - pi / 2
    wins = (pi[later] * below[earlier]).sum(axis=1)
    cells = np.arange(pi.size).reshape(pi.shape)
    with np.errstate(all="ignore"):
        slopes = np.hstack([below[earlier], above[later]]) / (wins * (1 - wins))[:, None]
    rows, columns = np.arange(len(wins)).repeat(2 * size), np.hstack([cells[later], cells[earlier]])
    matrix = sparse.csr_array((slopes.ravel(), (rows, columns.ravel())), (len(wins), pi.size))
    return distributions.chain(special.logit(wins), matrix)


def _logs(means: Averages) -> Averages:
    positive = np.where(means.values > 0, means.values, np.nan)
    return means.chain(np.log(positive), sparse.diags_array(np.nan_to_num(1 / positive)))


def _second_differences(
    scenarios: Scenarios, by: dict[str, list[Any]], contrast: str
) -> tuple[sparse.csr_array, pd.Index] | None:
    """Contrast the first variable's differences between the combinations of the others."""
    first, *others = by
    labels = combinations_of({name: by[name] for name in others})
    labels = scenarios.labels if labels is None else beside(scenarios.labels, labels)
    if labels is None or len(labels) < 2:
        return None
    outer, inner = (
        Pairs.of(labels, contrast),
        Pairs.of(combinations_of({first: by[first]}), contrast),
    )
    # The means come by scenario, by the first variable, then by the others.
    order = np.arange(len(labels) * len(by[first])).reshape(len(scenarios), len(by[first]), -1)
    matrix = sparse.kron(outer.matrix(), inner.matrix(), "csr")
    return matrix[:, order.swapaxes(1, 2).ravel().argsort()], beside(outer.named(), inner.named())


@dataclass(frozen=True, eq=False)
class _Tables:
    """Makes each table from `found`: for every scenario and group, the outcome, then any pi."""

    fit: Fit
    scenarios: Scenarios
    outcome: Outcome
    pairs: Pairs
    family: Family
    found: Averages
    note: str

    def _part(self, columns: slice) -> Averages:
        n_groups = len(self.scenarios) * len(self.pairs.labels)
        return self.found.take(np.arange(len(self.found)).reshape(n_groups, -1)[:, columns].ravel())

    @cached_property
    def _means(self) -> Averages:
        return self._part(slice(len(self.outcome.labels)))

    def _table(self, averages: Averages, index: pd.Index, title: str, scale: Scale) -> Effects:
        labels, words = self.outcome.labels, self.outcome.words
        estimates = averages.estimates(self.fit).reshaped(len(index), len(labels))
        return Effects(estimates, index, labels, title, self.note, words, scale, self.family)

    def _contrasted(self, averages: Averages, matrix: sparse.sparray) -> Averages:
        return averages.combined(sparse.kron(matrix, sparse.eye_array(len(self.outcome.labels))))

    def _compared(self, averages: Averages, sign: str, title: str, scale: Scale) -> Effects:
        matrix = sparse.kron(sparse.eye_array(len(self.scenarios)), self.pairs.matrix())
        index = beside(self.scenarios.labels, self.pairs.named(sign))
        return self._table(self._contrasted(averages, matrix), index, title, scale)

    def means(self) -> Effects:
        outcome, labels = self.outcome, self.pairs.labels
        warn_of_averages([self._means.gaps], len(outcome.labels))
        title = f"Standardized predictions by {' and '.join(labels.names)}"
        index, scale = (
            beside(self.scenarios.labels, labels),
            Bounded(outcome.lowest, outcome.highest),
        )
        return replace(self._table(self._means, index, title, scale), _family=Family())

    def differences(self) -> Effects:
        return self._compared(self._means, "-", "Differences", PLAIN)

    def ratios(self) -> Effects:
        return self._compared(_logs(self._means), "/", "Ratios", LOG)

    def wins(self) -> Effects:
        pairs, response = self.pairs, self.scenarios.specification.response
        size = len(response.categories)
        starts = len(pairs.labels) * np.arange(len(self.scenarios))[:, None]
        sides = ((starts + side).ravel() for side in (pairs.earlier, pairs.later))
        estimates = _win_logits(self._part(slice(-size, None)), size, *sides).estimates(self.fit)
        return Effects(
            estimates.reshaped(len(estimates.values), 1),
            beside(self.scenarios.labels, pairs.named("vs")),
            pd.Index([f"P(higher {response.name}) + P(tie) / 2"]),
            "Win probability",
            f"Tests are against 1/2, on the logit scale. {self.note}",
            _scale=LOGIT,
            _family=self.family,
        )

    def second_differences(self, matrix: sparse.sparray, index: pd.Index) -> Effects:
        averages = self._contrasted(self._means, matrix)
        # These are no pairs of means, so Tukey's method does not hold for them.
        method = "holm" if self.family.method == "tukey" else self.family.method
        table = self._table(averages, index, "Differences of differences", PLAIN)
        return replace(table, _family=Family(method, len(index)))


def standardized(
    fit: Fit,
    by: Any,
    values: Any = None,
    *,
    at: Any = "overall",
    within: Any = None,
    which: str = "prob",
    contrast: str = "reference",
    adjust: str | None = None,
    **options: Any,
) -> Standardized:
    """Average the predictions with every row put in each group in turn (g-computation).

    Parameters
    ----------
    by : str or list of str
        The variables whose combinations define the groups.
    values : list or dict of lists, optional
        Their values; the first is the baseline. By default a factor's levels, or a number's
        quartiles.
    at, within, which, **options
        As for `get_margeff`.
    contrast : {"reference", "pairwise", "consecutive"}
        Compare each group with the first, with every earlier one, or with the one before.
    adjust : {"holm", "bonferroni", "sidak", "tukey", "fdr", "none"}, optional
        Allow for multiplicity among the comparisons in one subgroup and one category. By default
        "holm" for all pairs, and otherwise "none".

    Returns
    -------
    Standardized
        `means`, `differences`, `ratios`, `win_probability` and `differences_of_differences`.
    """
    specification = fit.specification.for_averages().under(**model_options(options))
    scenarios = Scenarios.read(fit, specification, at, within, "standardized")
    specification = scenarios.specification
    outcome = outcome_of(specification, which, options)
    groups = group_values(scenarios, by, values)
    pairs = Pairs.of(combinations_of(groups), contrast)
    family = adjustment(adjust, contrast, pairs)
    ordered = specification.response.has_order and outcome.view.expand == specification.expand
    averager = Averager(fit, specification, outcome)
    averager = replace(averager, outcome=_with_distribution(outcome)) if ordered else averager
    found = group_averages(averager, scenarios, groups).sampled(fit)
    note = (
        f"Each mean is of which={which!r}, with {' and '.join(groups)} set to that value in"
        f" {scenarios.note}.{fit_note(fit, scenarios)}"
    )
    made = _Tables(fit, scenarios, outcome, pairs, family, found, note)
    tables = {"means": made.means(), "differences": made.differences()}
    if outcome.lowest >= 0:
        tables["ratios"] = made.ratios()
    if ordered:
        tables["win_probability"] = made.wins()
    if second := _second_differences(scenarios, groups, contrast):
        tables["differences_of_differences"] = made.second_differences(*second)
    return Standardized(tables)
