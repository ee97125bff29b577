"""Candidate models on one set of rows: read once, merged, and fitted quietly."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from catglm.core.distributions.cdfs import AnyCdf, resolve_cdf
from catglm.core.distributions.ratios import RATIOS, resolve_ratio
from catglm.data.sample import DESIGN_COLUMNS, Observations, Provenance
from catglm.formula.parser import parse_response
from catglm.formula.scope import Scope
from catglm.inference.options import FIT_KEYWORDS, FitOptions
from catglm.inference.parameters import ModelTerm
from catglm.inference.variance.estimators import ModelBased
from catglm.inference.variance.table import design_columns
from catglm.kinds import EXTRA_KEYWORDS, KINDS, CatGLM
from catglm.messages import FitError, as_list, check_choice
from catglm.models.choice.model import ChoiceModel
from catglm.models.choice.reading import CHOICE_KEYWORDS
from catglm.models.reading import Plan, Reader
from catglm.models.single.fit import SingleFit
from catglm.models.single.model import SingleModel
from catglm.models.single.specification import SingleSpecification
from catglm.results.request import DataOptions, ModelOptions, Request, option_names, sort_options

STANDARD_CDFS = ("logistic", "normal", "laplace", "cauchy", "gumbel_min", "gumbel_max")


def status_of(fit: Any) -> str:
    """Return "ok", "boundary", "separated" or "not converged". Only the first two can win."""
    if fit.estimate.diverging.any():
        return "separated"
    return (
        "not converged"
        if not fit.estimate.converged
        else "boundary"
        if fit.estimate.n_binding
        else "ok"
    )


class Candidate(NamedTuple):
    """A model that was tried. Its `score` is infinite unless it can win."""

    fit: Any
    status: str
    score: float


def merged(rows: Observations) -> Observations:
    """Merge observations that agree in everything that a model reads."""
    names = [name for name in rows.table.columns if name not in DESIGN_COLUMNS]
    groups = rows.table.assign({"(response)": rows.codes}).group_numbers([*names, "(response)"])
    few = rows.take(np.unique(groups, return_index=True)[1])
    return replace(
        few,
        weights=np.bincount(groups, rows.weights).astype(float),
        provenance=Provenance("frequency"),
        grouped=False,
    )


def as_choices(name: str, values: Any) -> list[Any]:
    """List the values of an option to try, of which there must be some."""
    if not (choices := as_list(values)):
        raise ValueError(f"{name} is empty. Name at least one, or leave it out.")
    return choices


@dataclass(frozen=True, eq=False)
class Trials:
    """The rows that every candidate uses, and how candidates of one kind are fitted and scored."""

    kind: type[SingleModel]
    sample: Observations
    options: FitOptions
    criterion: str

    @property
    def cost(self) -> float:
        """What the criterion charges for a parameter."""
        return math.log(self.sample.nobs) if self.criterion == "bic" else 2.0

    def attempt(
        self,
        specification: SingleSpecification,
        rows: Observations,
        near: SingleFit | None = None,
        thorough: bool = True,
    ) -> Candidate:
        """Fit a candidate, from the fit `near` if that extends to it. A failure is its status."""
        options = self.options if thorough else replace(self.options, tol=1e-4, maxiter=25)
        try:
            model, start = self.kind.pending_on(specification, rows), None
            if near and near.estimate.converged and near.likelihood.ratio is specification.ratio:
                start = model.specification.start_from(near.specification, near.estimate.params)
            fit = model.solve(
                replace(options, variance=ModelBased()),
                start,
                restart="unless separated" if thorough else "never",
            )
        except FitError as error:
            return Candidate(None, f"failed: {error}", math.inf)
        score = self.cost * len(fit.estimate.params) - 2 * fit.estimate.loglike
        return Candidate(fit, status_of(fit), score if fit.estimate.converged else math.inf)

    def on_all_rows(self, fit: SingleFit, merged: bool = True) -> SingleFit:
        """Give a fit back its covariance type, and its own rows if it had them `merged`."""
        model = fit.model.of(fit.specification, self.sample) if merged else fit.model
        return type(fit)(model, fit.estimate, replace(fit.options, variance=self.options.variance))


class _Call(NamedTuple):
    """A search's keywords, read as the verbs read them."""

    request: Request
    data: DataOptions
    fit: dict[str, Any]

    @classmethod
    def read(cls, name: str, formula: str, criterion: str, options: Mapping[str, Any]) -> _Call:
        extras = CHOICE_KEYWORDS if "case" in options else EXTRA_KEYWORDS
        own, data, extra, fit = sort_options(
            options, option_names(ModelOptions), option_names(DataOptions), extras, FIT_KEYWORDS
        )
        request = Request(formula, ModelOptions(**own), extra, KINDS)
        if not issubclass(request.kind, SingleModel):
            raise TypeError(
                f"{name} takes no {min(extra)}=. To rank trees, fit each, and pass the list of fits"
                " to compare(); or use search_tree()."
            )
        if criterion != "cv" and (data.get("sampling_weights") is not None or fit.get("penalty")):
            raise ValueError(
                f"{criterion.upper()} is not valid under sampling weights or a penalty. Use"
                " compare(..., criterion='cv')."
            )
        clusters = design_columns(fit.get("cov_type"), fit.get("cov_kwds"))
        return cls(request, DataOptions(**data, clusters=clusters), fit)


def open_model(
    name: str, formula: str, scope: Scope, criterion: str, options: Mapping[str, Any]
) -> tuple[Trials, SingleSpecification]:
    """Read the one model, of any kind, whose terms the search called `name` will move."""
    check_choice("criterion", criterion, ("aic", "bic"))
    request, data, fit = _Call.read(name, formula, criterion, options)
    scope.require_memory(name)
    model = request.kind.read(request, scope, data)
    rows = model.sample.in_memory(name)
    return Trials(
        request.kind, rows, FitOptions.read(fit, rows.provenance), criterion
    ), model.declared


@dataclass(frozen=True, eq=False)
class Search(Trials):
    """Trials of one formula under other ratios, cdfs and designs."""

    plan: Plan
    shared: dict[str, Any]

    @classmethod
    def open(
        cls,
        name: str,
        formula: str,
        scope: Scope,
        criterion: str,
        options: Mapping[str, Any],
        criteria: tuple[str, ...] = ("aic", "bic"),
    ) -> Search:
        """Read the data for the search called `name`."""
        check_choice("criterion", criterion, criteria)
        request, data, fit = _Call.read(name, formula, criterion, options)
        if issubclass(request.kind, ChoiceModel):
            raise TypeError(
                f"{name} takes no case=. To rank choice models, fit each, and pass the list of fits"
                " to compare(); or choose their terms with stepwise()."
            )
        if name != "compare" and request.kind is not CatGLM:
            raise ValueError(
                f"{name} takes no random terms. Search without them, and add them to the tree that"
                " it finds."
            )
        scope.require_memory(name)
        reader = Reader(parse_response(formula), scope, data)
        plan = request.kind.plan(reader, request)
        shared, sample = reader.read()
        fit_options = FitOptions.read(fit, sample.provenance)
        return cls(request.kind, sample.in_memory(name), fit_options, criterion, plan, shared)

    def ratios(self, given: Any, ordered: bool) -> list[str]:
        """List the ratios to try: those given, or all that suit the response."""
        given = self.plan.options.ratio if given is None else given
        if given is not None:
            return [resolve_ratio(ratio).name for ratio in as_choices("ratios", given)]
        return list(RATIOS) if ordered else ["reference"]

    @staticmethod
    def cdfs(given: Any) -> list[AnyCdf]:
        """List the cdfs to try."""
        return [
            resolve_cdf(cdf)
            for cdf in (STANDARD_CDFS if given is None else as_choices("cdfs", given))
        ]

    def specify(self, response: Any = None, **changes: Any) -> SingleSpecification:
        """Return the formula's model under other options, dropping any that its ratio lacks."""
        options = replace(self.plan.options, **changes)
        if "ratio" in changes:
            options = (
                replace(options, thresholds="flexible")
                if options.ratio == "reference"
                else replace(options, reference=None)
            )
        return self.kind.specify(
            self.plan._replace(options=options), response or self.sample.response, **self.shared
        )


Effects = tuple[str | None, ...]
FREEDOM = {None: 0, "global": 1, "scale": 1, "stereotype": 2, "local": 3}


def with_effects(specification: SingleSpecification, effects: Effects) -> SingleSpecification:
    """Give each of the specification's terms an effect, or leave it out."""
    return specification.revised(dict(zip(specification.terms, effects)))


def respects_marginality(terms: list[ModelTerm], effects: Effects, changed: int) -> bool:
    """Tell whether the changed term lies between its margins and its interactions."""
    own, term = FREEDOM[effects[changed]], terms[changed]
    return all(
        not (term.contains(other) and own > FREEDOM[effect])
        and not (other.contains(term) and own < FREEDOM[effect])
        for other, effect in zip(terms, effects)
    )
