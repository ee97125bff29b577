"""The model that `choice_glm` builds when it is given random coefficients, and its fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.optimize.search import Restart
from catglm.data.columns import as_series
from catglm.data.sample import Observations, Sample
from catglm.formula.scope import Scope
from catglm.inference.options import FitOptions
from catglm.messages import ApproximationWarning, Finding, FitError, check_choice, check_count
from catglm.models.choice.fit import ChoiceFit
from catglm.models.choice.mixed import fitting
from catglm.models.choice.mixed.draws import Draws
from catglm.models.choice.mixed.likelihood import SimulatedLikelihood, Simulation
from catglm.models.choice.mixed.specification import (
    DRAW_NUMBER,
    PROPOSAL,
    Batch,
    MixedLogitSpecification,
)
from catglm.models.choice.mixed.tastes import DISTRIBUTIONS, Tastes
from catglm.models.choice.model import ChoiceModel, ExtendedModel
from catglm.models.choice.reading import read_utilities
from catglm.models.choice.results import ChoiceResults
from catglm.models.choice.specification import ChoiceSpecification
from catglm.models.choice.utility import coefficients_by_name
from catglm.results.request import DataOptions, Request

_MOST_DRAWS = 2**20
# A conditional logit's z beyond this, on the wrong side of 0, rules out a lognormal coefficient.
_WRONG_SIGN = 3.0
_NOTABLE_ERROR = 0.2


class MixedLogitResults(ChoiceResults):
    """A fitted mixed logit."""

    _fit: MixedLogitFit

    def conditional_means(self) -> pd.DataFrame:
        """Estimate each person's own coefficients, given the choices that they made.

        Returns
        -------
        DataFrame
            A row for each person, or without a panel for each case. Each random coefficient has a
            column of means, and under `sd.` one of standard deviations. Both are on the scale of
            the coefficient itself, also for a lognormal one.
        """
        specification, rows = (
            self._fit.specification,
            self._fit.sample.in_memory("conditional_means"),
        )
        batches = list(specification.people(rows))
        moments = specification.by_person(
            Simulation.conditional_moments, self._fit.estimate.params, batches
        )
        first = np.concatenate([batch.positions[batch.owners.starts] for batch in batches])
        order, panel = np.argsort(first), specification.panel
        index = pd.Index(as_series(rows.table.columns[panel]), name=panel) if panel else rows.index
        names = [prefix + name for prefix in ("", "sd.") for name in specification.distributions]
        return pd.DataFrame(moments[order].reshape(len(order), -1), index[first[order]], names)

    def anova(self, method: str | None = None, *, nonlinear: bool = False) -> pd.DataFrame:
        """Test each term, after all others except the interactions that contain it (type II).

        Parameters
        ----------
        method : {"lr", "wald", "score"}, optional
            As for other models. Only "lr" drops a random term's spread with it.
        nonlinear : bool
            As for other models.

        Returns
        -------
        DataFrame
        """
        table, specification = super().anova(method, nonlinear=nonlinear), self._fit.specification
        notes = table.get("note", pd.Series("", table.index)).copy()
        for column in specification.listed:
            label, shape = (
                column.parameter.model_term.label,
                specification.random.get(column.parameter.name),
            )
            if shape is None or label not in table.index:
                continue
            if table.attrs["method"] == "lr":
                notes[label] = notes[label] or "with its sd, at a boundary: p is conservative"
            elif shape == "normal":
                notes[label] = notes[label] or "tests the mean alone"
            else:
                table.loc[label, ["statistic", "pvalue"]] = np.nan
                notes[label] = "a lognormal coefficient is never 0"
        return table.assign(note=notes) if notes.any() else table


class MixedLogitFit(ChoiceFit):
    """The fit of a mixed logit."""

    specification: MixedLogitSpecification

    def results(self) -> MixedLogitResults:
        return MixedLogitResults(self)

    def own_findings(self) -> Iterator[Finding]:
        yield from super().own_findings()
        specification, estimate = self.specification, self.estimate
        if estimate.at_limit.any():
            names = ", ".join(np.array(specification.names)[estimate.at_limit])
            yield Finding(
                f"At a limit, and so without a standard error: {names}. The data show no such"
                " variation between people, and a simpler model fits as well."
            )
        if estimate.information == "expected":
            yield Finding("The expected information is the outer product of the people's scores.")
        if specification.error > _NOTABLE_ERROR and estimate.converged:
            remedy = "Leave out draws=" if specification.draws else "Pass a larger draws="
            yield Finding(
                f"With {specification.count:,} draws, another seed can move an estimate by"
                f" {specification.error:.2g} standard errors. {remedy} for a closer approximation.",
                None if specification.draws else ApproximationWarning,
            )


def _distributions(random: Any, logit: ChoiceSpecification) -> dict[str, str]:
    """Find the coefficients that `random` names, by their own names or by their term's."""
    if not isinstance(random, Mapping) or not random:
        raise ValueError("random must be a dict, such as {'cost': '-lognormal', 'time': 'normal'}.")
    named = coefficients_by_name(logit.utility_columns(logit.regressors))
    unspaced = {"".join(key.split()): names for key, names in named.items()}
    found: dict[str, str] = {}
    for key, distribution in random.items():
        check_choice("distribution", distribution, DISTRIBUTIONS)
        if (names := unspaced.get("".join(str(key).split()))) is None:
            check_choice("coefficient in random", key, named)
        found |= dict.fromkeys(names or (), str(distribution))
    return found


def _numbered(rows: Observations, panel: str | None) -> Observations:
    """Number the people by their labels alone, so that the rows' order does not pick the draws."""
    labels = pd.Index(as_series(rows.table.columns[panel])) if panel else rows.index
    hashes = pd.util.hash_pandas_object(labels).to_numpy()
    return rows.assign({DRAW_NUMBER: np.unique(hashes, return_inverse=True)[1]})


def _check_person_weights(rows: Observations, panel: str) -> None:
    weights = pd.Series(rows.unit_weights()).groupby(rows.table.group_numbers([panel]))
    if not np.allclose(weights.min(), weights.max(), rtol=1e-9, atol=0):
        raise ValueError(
            f"sampling_weights must be constant within {panel}, since people are what is sampled."
        )


class MixedLogitModel(ExtendedModel):
    """A mixed logit on its cases."""

    kind = "mixed logit"
    keywords = (*ChoiceModel.keywords, "random", "correlated", "panel", "draws")
    refused_effects = ("stereotype", "scale")
    fit_type = MixedLogitFit
    specification_type = MixedLogitSpecification
    specification: MixedLogitSpecification

    @classmethod
    def suits(cls, request: Request) -> bool:
        return request.extras.get("random") is not None

    @classmethod
    def read_parts(
        cls, request: Request, scope: Scope, options: DataOptions
    ) -> tuple[ChoiceSpecification, Sample]:
        extras = request.extras
        draws, seed = extras.get("draws"), extras.get("seed") or 0
        if isinstance(seed, np.random.Generator):
            seed = seed.integers(2**31)
        check_count("seed", seed, 0)
        check_choice("correlated", extras.get("correlated", False), (False, True))
        if draws is not None:
            check_count("draws", draws, 2)
            if draws > _MOST_DRAWS:
                raise ValueError(f"draws is at most {_MOST_DRAWS:,}. Leave it out for enough.")
        panel = scope.option("panel", extras.get("panel"))
        logit, sample = read_utilities(request, scope, options, [panel] if panel else [])
        rows = sample.in_memory("A mixed logit")
        if panel and options.weighting == "sampling":
            _check_person_weights(rows, panel)
        specification = logit.as_kind(
            MixedLogitSpecification,
            random=_distributions(extras["random"], logit),
            correlated=bool(extras.get("correlated")),
            panel=panel,
            draws=draws and int(draws),
            seed=int(seed),
        )
        return specification, _numbered(rows, panel)

    @classmethod
    def extending(cls, specification: ChoiceSpecification, logit: ChoiceModel) -> ChoiceModel:
        assert isinstance(specification, MixedLogitSpecification)
        model = super().extending(specification, logit)
        model.specification.check_size(model.sample)
        own = model.specification
        if not own.distributions:
            return logit
        if len(own.distributions) != len(specification.distributions):
            model.specification = replace(own, mirrored=(), adapted_at=())
        return model

    @cached_property
    def _scaled(self) -> tuple[Tastes, list[Batch]]:
        """The people with columns of unit size, and the distribution of their coefficients."""
        batches = list(self.specification.people(self.sample.in_memory("A mixed logit")))
        columns = [batch.people.x for batch in batches]
        squares = sum(np.einsum("bqtk,bqtk->k", x, x) for x in columns)
        spreads = np.sqrt(squares / sum(np.count_nonzero(x.any(axis=-1)) for x in columns))
        for x in columns:
            x /= spreads
        return replace(self.specification.tastes, spreads=spreads), batches

    def objective(self) -> SimulatedLikelihood:  # type: ignore[override]
        tastes, batches = self._scaled
        people, start = [batch.people for batch in batches], np.zeros(len(self.specification.names))
        return SimulatedLikelihood(tastes, people, self.specification.fitted_draws, start)

    def _first_guess(self) -> Array:
        logit, specification = self.logit.solve(FitOptions(tol=1e-3)).estimate, self.specification
        z = logit.params / np.sqrt(logit.covariance.variances())
        for position in np.flatnonzero(z * specification.signs < -_WRONG_SIGN):
            name, negative = specification.names[position], z[position] < 0
            side, other = ("negative", "-lognormal") if negative else ("positive", "lognormal")
            raise FitError(
                f"The coefficient of {name} is clearly {side} (z = {z[position]:.1f} in the"
                f" conditional logit), and a {specification.random[name]} one cannot be. Pass"
                f" {other!r}."
            )
        return fitting.first_guess(self._scaled[0], logit.params)

    def maximize(self, options: FitOptions, start: Array | None, restart: Restart) -> ChoiceFit:
        specification, settings = self.specification, options.settings
        working = self._first_guess() if start is None else self._scaled[0].to_working(start)
        objective = replace(self.objective(), start=working)
        if start is not None and (specification.count or not options.maxiter):
            found = fitting.refine(objective, settings, options.information)
            found = found._replace(error=specification.error)
        else:
            count = specification.count or specification.draws
            draws = Draws(count or fitting.FIRST_DRAWS, specification.seed)
            plain = replace(objective.without_proposals(), draws=draws)
            found = fitting.settle(plain, settings, options.information, not count)
        return self.fit_type(self._settled(found), found.estimate, options)

    def _settled(self, found: fitting.Settled) -> MixedLogitModel:
        """Return the model whose likelihood has the draws that a fit ended with."""
        objective, rows = found.objective, self.sample.in_memory("A mixed logit")
        tastes, batches = self._scaled
        batches = [batch._replace(people=own) for batch, own in zip(batches, objective.batches)]
        proposals = np.empty((len(rows), objective.proposals[0].size))
        for people, positions, owners in batches:
            flat = people.proposals.reshape(len(owners), proposals.shape[1])
            proposals[positions] = owners.spread(flat.T).T
        sd = found.estimate.params[tastes.n_columns :][: objective.proposals.shape[1]]
        specification = replace(
            self.specification,
            count=objective.draws.count,
            mirrored=objective.draws.mirrored,
            error=found.error,
            adapted_at=tuple(sd.tolist()),
        )
        model = self.of(specification, rows.assign({PROPOSAL: proposals}) if len(sd) else rows)
        model.recipe, model._scaled = self.recipe, (tastes, batches)
        return model

    def derivatives(
        self, params: Array, information: str | None
    ) -> tuple[float, Array, Array | None]:
        tastes, objective = self._scaled[0], self.objective()
        if not self.specification.for_point(params).adapted_at:
            objective = objective.without_proposals()
        point = objective.evaluate(tastes.to_working(params), information)
        if point.value == -np.inf:
            return point.value, point.score, np.full((len(params),) * 2, np.nan)
        score, matrix = tastes.working_jacobian(params).T @ point.score, None
        if point.information is not None:
            bending = point.score * (information == "observed")
            matrix = tastes.public_information(params, point.information.dense(), bending)
        return point.value, score, matrix
