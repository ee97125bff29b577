"""A fit's effects under readable labels, from which the tables and the forest plot are made."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.formula.encoder import Regressor
from catglm.inference.effects.meanings import CURVE, INTERACTION, Meanings
from catglm.inference.effects.odds_ratios import OddsRatios, blanks, log_odds_ratios
from catglm.inference.parameters import SLOPES, Parameter
from catglm.inference.protocol import fit_of
from catglm.inference.report import child_labels
from catglm.messages import as_list
from catglm.results.pooled import PooledResults, structure_of
from catglm.results.publication_labels import Wording
from catglm.results.results import CatGLMResults
from catglm.results.summary import HEADINGS

Results = CatGLMResults | PooledResults
Fits = Results | Sequence[Results] | Mapping[str, Results]
# A row is a slope, the level that slopes are compared with, or another kind of parameter.
SLOPE, REFERENCE, OTHER = "slope", "reference", "other"
COEFFICIENT = "Coefficient"
_NUMBERS = ["estimate", "lower", "upper", "pvalue", "se"]
_USAGE = "This takes a catglm fit, a pooled one, or a list or dict of them."


class _Label(NamedTuple):
    variable: str
    level: str
    comparison: str
    kind: str = SLOPE
    reference: str | None = None


def named_fits(fits: Fits) -> dict[str, Results]:
    """Give each of one or several fits a name."""
    if not isinstance(fits, Mapping):
        fits = {f"Model {number}": fit for number, fit in enumerate(as_list(fits), start=1)}
    if not fits:
        raise ValueError(_USAGE)
    for fit in fits.values():
        structure_of(fit, _USAGE)
    return {str(name): fit for name, fit in fits.items()}


def has_ratios(results: Results) -> bool:
    """Tell whether every slope's exponential is an odds ratio or a hazard ratio."""
    fit = structure_of(results)
    return not any(Meanings(fit, node).obstacle for node in fit.components)


class _Describer:
    """Labels the estimates of one fit."""

    def __init__(self, results: Results, labels: Mapping[object, str], alpha: float) -> None:
        self.results, self.fit, self.alpha = results, structure_of(results), alpha
        self.wording = Wording(self.fit.specification.encoder.factors, labels)
        self.meanings = {node: Meanings(self.fit, node) for node in self.fit.components}

    @cached_property
    def _regressors(self) -> dict[tuple[str | None, str | None], Regressor]:
        parts = self.fit.components.items()
        return {(node, r.name): r for node, part in parts for r in part.specification.active}

    def _comparison(self, parameter: Parameter, words: str) -> str:
        """Shorten a comparison, and say which of a node's children it is of, if it names none."""
        words = re.sub(
            r"a (\w+) category vs a (\w+) ", r"\1 vs \2 ", words.removeprefix("odds of ")
        )
        if parameter.category is not None and self._is_attribute(parameter):
            return f"{parameter.category}, when its own value rises"
        children = self.meanings[parameter.node].part.equations
        if parameter.node is None or parameter.category is not None or len(children) == 2:
            return words
        names = child_labels(self.fit.specification, parameter.node, children)
        return f"{words}, among {', '.join(names.values())}"

    def _is_attribute(self, parameter: Parameter) -> bool:
        attributes = self.meanings[parameter.node].specification.attributes
        return any(regressor.name == parameter.column for regressor in attributes)

    def _event(self, parameter: Parameter) -> str:
        return self.meanings[parameter.node].event(
            parameter.category, self._is_attribute(parameter)
        )

    def _sides(self, parameter: Parameter) -> str:
        own = self.meanings[parameter.node]
        if parameter.category is None and self._is_attribute(parameter):
            return "every alternative"
        sides = own.sides(parameter.category)[:: int(own.likelihood.predictor.sign)]
        return self._comparison(parameter, " vs ".join(sides))

    def _slope(self, parameter: Parameter, comparison: str, remark: str = "") -> _Label:
        parts = self._regressors[parameter.node, parameter.column].parts
        level = (self.wording.level(parts) + self.wording.remark(remark)).lstrip(", ")
        variable = self.wording.variable(parameter.term)
        return _Label(variable, level, comparison, SLOPE, self.wording.reference(parts))

    def _other(self, parameter: Parameter, comparison: str) -> _Label:
        level = parameter.name.removeprefix(f"{parameter.node}.").removeprefix(
            f"{parameter.effect}."
        )
        if parameter.effect == "scale":
            level = ", ".join(filter(None, self._slope(parameter, "")[:2]))
        level = level if parameter.node is None else f"{level}, at {parameter.node}"
        return _Label(HEADINGS[parameter.effect], level, comparison, OTHER)

    def _parameters(self) -> Iterator[tuple[Parameter, Array]]:
        table = self.results.summary_frame(self.alpha)[_NUMBERS].to_numpy(copy=True)
        table[self.fit.estimate.diverging] = np.nan
        shapes = np.array([p.effect == "shape" for p in self.fit.specification.parameters])
        table[shapes & self.fit.estimate.at_limit, 0] = np.inf
        return zip(self.fit.specification.parameters, table)

    def coefficients(self) -> Iterator[tuple[_Label, Array]]:
        """Yield each slope."""
        slopes = [pair for pair in self._parameters() if pair[0].effect in SLOPES]
        known = blanks(self.fit.components, [parameter for parameter, _ in slopes])
        for (parameter, numbers), factor in zip(slopes, known):
            yield self._slope(parameter, self._sides(parameter)), numbers * factor

    def others(self, comparison: str) -> Iterator[tuple[_Label, Array]]:
        """Yield what is neither a slope nor an intercept, under one comparison."""
        for parameter, numbers in self._parameters():
            if parameter.effect not in ("intercept", *SLOPES):
                yield self._other(parameter, comparison), numbers

    def _log_ratios(self, **options: Any) -> tuple[OddsRatios, Array]:
        if isinstance(self.results, PooledResults):
            ratios = self.results._log_ratios(**options)
        else:
            ratios = log_odds_ratios(fit_of(self.results), **options)
        table = ratios.frame(self.alpha).iloc[:, :4].assign(se=np.nan).to_numpy(copy=True)
        if self.fit.estimate.diverging.any():
            table[np.isnan(table[:, 1])] = np.nan
        return ratios, table

    def by_variable(self, **options: Any) -> Iterator[tuple[_Label, Array]]:
        """Yield the ratios between values of variables, in any subgroups."""
        ratios, table = self._log_ratios(**options)
        for label, row, numbers in zip(ratios.index, ratios.rows, table):
            parameter, name = row.parameter, row.parameter.term[0]
            values = str(parameter.column).removeprefix(name)[1:-1].split(" vs ")
            words = [" vs ".join(map(self.wording.value, values))]
            if ratios.index.nlevels > 1:
                subgroups = zip(ratios.index.names, label[:-1])
                words += [f"{self.wording.own(n)} = {self.wording.own(v)}" for n, v in subgroups]
            event = self._event(parameter)
            level = ", ".join(filter(None, words)) + self.wording.remark(
                row.meaning.removeprefix(event)
            )
            comparison = self._comparison(parameter, event)
            yield _Label(self.wording.own(name), level.lstrip(", "), comparison), numbers

    def ratios(self) -> Iterator[tuple[_Label, Array]]:
        """Yield each slope's ratio. A curve's columns have none, so its quartiles are compared."""
        ratios, table = self._log_ratios()
        curves: set[str] = set()
        for row, numbers in zip(ratios.rows, table):
            parameter, event = row.parameter, self._event(row.parameter)
            if row.role != CURVE:
                remark = (
                    ", ratio of ratios"
                    if row.role == INTERACTION
                    else row.meaning.removeprefix(event)
                )
                yield self._slope(parameter, self._comparison(parameter, event), remark), numbers
                continue
            numbers_only = (code for code in parameter.term if self.wording.factors[code].width)
            for name in self.meanings[parameter.node].reads(numbers_only):
                for column, known in self.fit.specification.variables.items():
                    if known == name and column not in curves:
                        curves.add(column)
                        yield from self.by_variable(variable=column)


def effect_rows(
    results: Results,
    exponentiate: bool,
    labels: Mapping[object, str] | None = None,
    alpha: float = 0.05,
    **options: Any,
) -> pd.DataFrame:
    """Return `variable`, `level`, `comparison`, `kind` and `measure` beside each effect's numbers.

    `options` are those of `odds_ratios` that choose variables and subgroups.
    """
    describer = _Describer(results, labels or {}, alpha)
    options = {name: value for name, value in options.items() if value is not None}
    if options and not exponentiate:
        raise ValueError(f"{min(options)}= goes with odds or hazard ratios. Use standardized().")
    if exponentiate and not has_ratios(results):
        reason = next(own.obstacle for own in describer.meanings.values() if own.obstacle)
        raise ValueError(f"No odds ratios: {reason}. Pass exponentiate=False for the coefficients.")
    kinds = dict.fromkeys(own.kind for own in describer.meanings.values())
    measure = f"{' or '.join(kinds).capitalize()} ratio" if exponentiate else COEFFICIENT
    if options:
        found = list(describer.by_variable(**options))
    else:
        found = list(describer.ratios() if exponentiate else describer.coefficients())
        found += describer.others(found[0][0].comparison if found else "")
    records, referred = [], set()
    for label, numbers in found:
        if (
            label.reference is not None
            and (key := (label.variable, label.comparison)) not in referred
        ):
            referred.add(key)
            baseline = label._replace(level=label.reference, kind=REFERENCE)
            records.append((*baseline[:4], float(exponentiate), *[np.nan] * 4))
        records.append((*label[:4], *numbers))
    rows = pd.DataFrame(records, columns=[*_Label._fields[:4], *_NUMBERS])
    if (repeated := rows.duplicated(["variable", "level", "comparison"])).any():
        variable, level = rows[repeated].iloc[0][["variable", "level"]]
        raise ValueError(
            f"Two effects would both be labelled {variable!r}, {level!r}. Tell them apart with"
            " labels=, whose keys may be terms as the formula spells them."
        )
    return rows.assign(measure=measure)
