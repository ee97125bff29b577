"""A model with random terms, on its rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.integration import fitting
from catglm.core.integration.grouped import GroupedRows, GroupedSource
from catglm.core.integration.ladder import LAPLACE, Ladder, most_nodes
from catglm.core.integration.marginal import Marginal
from catglm.core.integration.objective import MixedObjective
from catglm.core.optimize.row_objective import RowObjective
from catglm.core.optimize.search import Restart
from catglm.core.penalties.shrinkage import Shrinkage
from catglm.core.rows import Rows
from catglm.data.response import Response
from catglm.data.sample import Observations, Sample
from catglm.formula.parser import has_random_terms
from catglm.inference.options import FitOptions
from catglm.inference.progress import progress_bar
from catglm.messages import check_count
from catglm.models.mixed import refusals
from catglm.models.mixed.fit import MixedFit
from catglm.models.mixed.modes import FittedGroups, find_modes, joined
from catglm.models.mixed.reading import random_part
from catglm.models.mixed.specification import Fitted, MixedSpecification
from catglm.models.mixed.state import read_random, write_random
from catglm.models.mixed.survey import conditioned, survey
from catglm.models.reading import Plan, Reader
from catglm.models.single.model import SingleModel
from catglm.results.request import Request
from catglm.saving.values import State


def _modes(
    specification: MixedSpecification,
    marginal: Marginal,
    params: Array,
    encoded: GroupedRows | None,
    part: Observations,
) -> list[FittedGroups]:
    """Return each factor's groups in one part of the rows, which may have been `encoded`."""
    if not len(part):
        return []
    rows = encoded or specification.grouped(part)
    return find_modes(
        specification.random, specification.linked, marginal, params, part.table, rows
    )


class MixedModel(SingleModel):
    """The model that `catglm` builds from a formula with random terms."""

    kind = "mixed"
    keywords = ("quadrature",)
    specification: MixedSpecification
    fit_type = MixedFit

    @classmethod
    def suits(cls, request: Request) -> bool:
        return has_random_terms(request.formula) or request.extras.get("quadrature") is not None

    @classmethod
    def plan(cls, reader: Reader, request: Request) -> Plan:
        plan = reader.plan(request.formula, request.options, random=True)
        if not plan.random:
            raise ValueError(
                "quadrature= applies to a formula with a random term, such as (1 | group)."
            )
        if (points := request.extras.get("quadrature")) is not None:
            check_count("quadrature", points, 1)
        return plan._replace(quadrature=points and int(points))

    @classmethod
    def specify(cls, plan: Plan, response: Response, **shared: Any) -> MixedSpecification:
        fixed = super().specify(plan, response, **shared)
        return MixedSpecification.extending(
            fixed, random=random_part(plan, fixed), quadrature=plan.quadrature
        )

    def specification_state(self) -> State:
        return {**super().specification_state(), "random": write_random(self.specification)}

    @classmethod
    def restore_specification(cls, state: State, shared: State) -> MixedSpecification:
        return read_random(state["random"], super().restore_specification(state, shared))

    @classmethod
    def checked_on(cls, specification: Any, sample: Sample) -> Self:
        refusals.check_sample(sample)
        random = replace(specification.random, categories=specification.equations[:-1])
        random = conditioned(random, specification.encoder, sample)
        counts, nested = survey(random, specification.encoder, sample)
        # Of an earlier fit, only the rule still applies.
        fitted = specification.fitted and specification.fitted._replace(groups=())
        specification = replace(
            specification, random=random, counts=counts, nested=nested, fitted=fitted
        )
        refusals.check_size(specification)
        return super().checked_on(specification, sample)

    @cached_property
    def grouped(self) -> GroupedSource:
        """The encoded rows, sorted by group."""
        # A sample asks no more of encoded rows than grouped ones offer.
        encode = cast(Callable[[Observations], Rows], self.specification.grouped)
        return cast(GroupedSource, self.sample.source(encode))

    def objective(self) -> RowObjective:
        """Return the log-likelihood with the effects at 0, which enter as an offset would."""
        plain = super().objective()
        if not plain.likelihood.predictor.has("scale"):
            return plain
        basis = self.geometry.basis(plain.likelihood.predictor, True)
        return replace(plain, likelihood=replace(plain.likelihood, basis=basis))

    def for_penalty(self, shrinkage: Shrinkage) -> Self:
        raise ValueError(refusals.NO_PENALTY)

    def marginal_objective(self) -> MixedObjective:
        """Return the marginal log-likelihood, by the rule of the last fit if there was one."""
        fitted, dispersion = self.specification.fitted, self.specification.random.dispersion
        rule = fitted.rule if fitted else LAPLACE
        return MixedObjective(self.objective(), self.grouped, dispersion, rule)

    def _ladder(self, objective: MixedObjective) -> Ladder:
        specification = self.specification
        largest = min(max(counts.largest for counts in specification.counts), objective.n_rows)
        most = most_nodes(objective, largest)
        ladder = Ladder.of(objective, specification.quadrature, most if specification.nested else 1)
        refusals.check_rule(specification, ladder.rules[0], most)
        return ladder.from_rule(specification.fitted and specification.fitted.rule)

    def _groups(self, objective: MixedObjective, params: Array) -> tuple[FittedGroups, ...]:
        """Find each factor's modes at public parameters."""
        specification, working = self.specification, objective.coordinates.to_working(params)
        marginal, own = objective.likelihood.at(working)
        encoded = self.grouped if isinstance(self.grouped, GroupedRows) else None
        parts = self.sample.map(partial(_modes, specification, marginal, own, encoded))
        to_public = objective.coordinates.inverse_jacobian(working)
        return tuple(joined(list(factor), to_public) for factor in zip(*filter(None, parts)))

    def solve(
        self, options: FitOptions, start: Array | None = None, restart: Restart = "always"
    ) -> MixedFit:
        refusals.check_options(options)
        objective = self.marginal_objective()
        ladder = self._ladder(objective)
        with progress_bar(None, "Integrating", unit="passes") as bar:
            found = fitting.fit(
                replace(objective, tick=bar.update), ladder, options.settings, start
            )
        params = found.estimate.params
        fitted = Fitted(params, found.rule, found.accuracy, self._groups(objective, params))
        specification = replace(self.specification, fitted=fitted)
        refusals.check_accuracy(specification, found.estimate, options.maxiter)
        model = self.of(specification, self.sample)
        model.recipe, model.source, model.geometry = self.recipe, self.source, self.geometry
        model.grouped = self.grouped
        return MixedFit(model, found.estimate, options)

    def without_effects(self) -> SingleModel:
        """Return the same model without its random terms."""
        model = SingleModel.of(self.specification.fixed, self.sample)
        model.source, model.geometry = self.source, self.geometry
        return model

    def design_matrix(self, new: Any = None, *, rows: int = 3, params: Any = None) -> pd.DataFrame:
        """Show Z for a few rows, with the random effects at 0. See `CatGLM.design_matrix`."""
        if params is not None:
            params = np.delete(self.checked(params), self.specification.spread)
        return self.without_effects().design_matrix(new, rows=rows, params=params)

    def derivatives(
        self, params: Array, information: str | None
    ) -> tuple[float, Array, Array | None]:
        refusals.check_options(FitOptions(information=information or "observed"))
        objective = self.marginal_objective()
        coordinates = objective.coordinates
        working = coordinates.to_working(params)
        with np.errstate(all="ignore"):
            if self.specification.fitted is None:
                objective = replace(objective, rule=self._ladder(objective).at(objective, working))
            point = objective.evaluate(working, information)
        if point.value == -np.inf:
            return point.value, point.score, np.outer(point.score, point.score)
        back = coordinates.inverse_jacobian(working)
        score = point.score @ back
        if point.information is None:
            return point.value, score, None
        observed = point.information.dense() + coordinates.bend(working, score)
        return point.value, score, back.T @ observed @ back
