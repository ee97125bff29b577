"""By what share each alternative's demand changes when an attribute changes by a share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from catglm.core import Array
from catglm.core.expansion import Expansion
from catglm.data.columns import Table
from catglm.inference.effects.averages import Averager, Averages, in_batches
from catglm.inference.effects.contrasts import fit_note, warn_of_averages
from catglm.inference.effects.estimates import Estimates
from catglm.inference.effects.outcomes import Outcome, category_index, outcome_of
from catglm.inference.effects.population import Population
from catglm.inference.effects.scenarios import Scenarios, beside
from catglm.inference.effects.table import Effects
from catglm.inference.effects.variables import describe_variable, slope_steps
from catglm.inference.progress import progress_bar
from catglm.inference.protocol import Fit
from catglm.inference.specification import View
from catglm.messages import check_choice
from catglm.models.choice.analysis.nudging import Attribute
from catglm.models.choice.layout import Menu
from catglm.models.choice.specification import ChoiceSpecification


def averager_of(
    fit: Fit,
    specification: ChoiceSpecification,
    labels: pd.Index,
    expand: Callable[[Array, Table], Expansion],
) -> Averager:
    """Return the averager of some values of each case."""
    view = View(labels, lambda params, table: expand(params, table).values, expand)
    outcome = Outcome(view, labels, labels, lowest=-np.inf, highest=np.inf)
    return Averager(fit, specification, outcome)


def _response(attribute: Attribute, params: Array, menu: Menu, moved: Array) -> Expansion:
    """Return x times each slot's dP/dx, where x is the attribute in each case's `moved` slot."""
    values, (below, above) = menu.values(attribute.name), attribute.steps(menu)
    low, high = (
        attribute.specification.expand_shares(
            params, attribute.at(menu, np.where(moved, x, values))
        )
        for x in (below, above)
    )
    return (high - low) * (moved * values / (above - below)).sum(axis=0)[None]


def _to_one(attribute: Attribute, category: int, params: Array, table: Table) -> Expansion:
    specification = attribute.specification
    menu = specification.menu(table)
    moved = (specification.categories(menu) == category) & menu.available
    return specification.expand_by_category(_response(attribute, params, menu, moved), menu)


def _to_own(attribute: Attribute, params: Array, table: Table) -> Expansion:
    """Sum, over a case's alternatives, the response of each to its own attribute."""
    menu = attribute.specification.menu(table)
    slots = np.arange(len(menu.available))
    own = (
        _response(attribute, params, menu, (slots == slot)[:, None] & menu.available).take([slot])
        for slot in range(len(slots))
    )
    return reduce(add, own)


def _responses(
    averager: Averager, scenarios: Scenarios, population: Population, variable: str
) -> Iterator[Averages]:
    """Yield the mean of x dP/dx, for each alternative's x or for the case's own."""
    specification = averager.specification
    assert isinstance(specification, ChoiceSpecification)
    if variable in specification.layout.varying:
        attribute = Attribute.of(specification, variable, population.table)
        labels = averager.outcome.labels
        for category in range(len(labels)):
            expand = partial(_to_one, attribute, category)
            yield averager_of(averager.fit, specification, labels, expand).of(population)
        return
    if not describe_variable(specification, scenarios.fitted, variable).smooth:
        raise ValueError(f"{variable} enters by levels or steps. Use get_margeff().")
    values, reference = (
        np.asarray(p.table.columns[variable], float) for p in (population, scenarios.fitted)
    )
    below, above = slope_steps(specification, population.table, variable, reference)
    low, high = (
        averager.of(population.assign(variable, x), values / (above - below))
        for x in (below, above)
    )
    yield high - low


def _relative(change: Averages, shares: Averages) -> Averages:
    with np.errstate(all="ignore"):
        ratio = change.values / shares.values
        slopes = [sparse.diags_array(part / shares.values) for part in (1 + 0 * ratio, -ratio)]
    return Averages.concatenate([change, shares]).chain(ratio, sparse.hstack(slopes))


def elasticities(
    fit: Fit, variable: str, at: Any = "overall", *, within: Any = None, pooled: bool = False
) -> Effects:
    """Estimate the percentage change in each market share when a variable rises by 1%.

    Each is the mean over the cases, weighted by the probability of the alternative that responds.

    Parameters
    ----------
    variable : str
        A numeric attribute, which rises in one alternative at a time; or a case's own variable.
    at, within
        The cases to average over, as for `get_margeff`.
    pooled : bool
        Give one number: the mean over all alternatives of the response to their own attribute.
        This suits alternatives that have no lasting identity.

    Returns
    -------
    Effects
        `estimate` and `se` have a row for the alternative that changes, and a column for the one
        that responds.
    """
    scenarios = Scenarios.read(fit, fit.specification, at, within, "elasticities")
    specification = scenarios.specification
    assert isinstance(specification, ChoiceSpecification)
    known = specification.encoder.variables(specification.active)
    if variable != specification.offset:
        check_choice(
            "variable", variable, [v for v in known if v != specification.layout.alternative]
        )
    if specification.layout.by_place and not pooled:
        raise ValueError("The alternatives are too many to tabulate. Pass pooled=True.")
    averager = Averager(fit, specification, outcome_of(specification, "prob", {}))
    rows = columns = category_index(specification.response)
    if pooled or variable not in specification.layout.varying:
        rows, columns = (
            pd.Index([variable], name="variable"),
            pd.Index(["own"]) if pooled else columns,
        )
    else:
        rows = rows.rename(f"{variable} of")

    def found(population: Population) -> Iterator[Averages]:
        if pooled:
            expand = partial(_to_own, Attribute.of(specification, variable, population.table))
            yield averager_of(fit, specification, columns, expand).of(population)
            return
        shares = averager.of(population)
        for change in _responses(averager, scenarios, population, variable):
            yield _relative(change, shares)

    index = beside(scenarios.labels, rows)
    shown = progress_bar((row for p in scenarios for row in found(p)), "Elasticities", unit="rows")
    shown.total = len(index)
    batches = [(batch.estimates(fit), batch.gaps) for batch in in_batches(shown)]
    warn_of_averages([gaps for _, gaps in batches], len(columns))
    estimates = Estimates.concatenate([estimates for estimates, _ in batches])
    note = (
        f"The percentage change in each alternative's share of {scenarios.note} when {variable}"
        f" rises by 1%.{fit_note(fit, scenarios)}"
    )
    return Effects(
        estimates.reshaped(len(index), len(columns)), index, columns, "Elasticities", note
    )
