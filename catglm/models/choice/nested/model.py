"""The model that `choice_glm` builds when it is given nests, and its fit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from catglm.core import Array
from catglm.core.optimize.search import Restart
from catglm.core.optimize.verdict import FLAT, estimate
from catglm.core.predictor.geometry import last_dependent
from catglm.data.columns import match_labels
from catglm.data.sample import Sample
from catglm.formula.scope import Scope
from catglm.inference.options import FitOptions
from catglm.messages import (
    AliasingWarning,
    DataWarning,
    Finding,
    as_list,
    check_choice,
    listing,
    warn,
)
from catglm.models.choice.aliasing import flat_directions
from catglm.models.choice.fit import ChoiceFit
from catglm.models.choice.model import ChoiceModel, ExtendedModel
from catglm.models.choice.nested.likelihood import NEAR_ZERO, NestedLikelihood
from catglm.models.choice.nested.specification import NestedSpecification
from catglm.models.choice.reading import read_utilities
from catglm.models.choice.specification import ChoiceSpecification
from catglm.results.request import DataOptions, Request

_SAMPLE_ROWS = 1000
_ROUNDING = 1e-12


class NestedFit(ChoiceFit):
    """The fit of a nested logit."""

    specification: NestedSpecification

    def own_findings(self) -> Iterator[Finding]:
        specification = self.specification
        if specification.unnested:
            yield Finding(
                f"The cases cannot determine {listing(specification.unnested)}, which is fixed at"
                " 1. A nest needs attributes that vary, and cases that offer two of its"
                " alternatives and one other.",
                AliasingWarning,
            )
        yield from super().own_findings()
        pairs = zip(specification.parameters, self.estimate.params)
        values = {parameter.name: value for parameter, value in pairs if parameter.effect == "nest"}
        if outside := [f"{name} = {v:.3g}" for name, v in values.items() if not 0 < v <= 1]:
            yield Finding(
                f"{' and '.join(outside)}: outside (0, 1], a nest's coefficient is not consistent"
                " with random utility for all values of the attributes, and logsums are no measure"
                " of welfare. Try other nests, or let those alternatives stand alone."
            )
        if not self.estimate.converged and (
            low := [n for n, v in values.items() if abs(v) < NEAR_ZERO]
        ):
            yield Finding(
                f"{' and '.join(low)} may be heading for 0, where the utilities decide the choice"
                " within the nest exactly, or say nothing of it. Try other nests or attributes."
            )


def _checked_nests(nests: Any, logit: ChoiceSpecification) -> dict[str, tuple[Any, ...]]:
    if not isinstance(nests, Mapping) or not nests:
        raise ValueError("nests must be a dict, such as {'ground': ['bus', 'car', 'train']}.")
    if any(isinstance(nest, Mapping) for nest in nests.values()):
        raise ValueError("Nests have one level: each is a list of alternatives.")
    checked = {
        str(name): tuple(c.item() if isinstance(c, np.generic) else c for c in as_list(nest))
        for name, nest in nests.items()
    }
    placed = [label for nest in checked.values() for label in nest]
    offered = logit.layout.alternatives
    positions = match_labels(placed, offered)
    counts = Counter(offered[at] if at >= 0 else label for label, at in zip(placed, positions))
    if repeated := [label for label, count in counts.items() if count > 1]:
        raise ValueError(f"nests has {listing(repeated)} twice. An alternative is in one nest.")
    unknown = [label for label, at in zip(placed, positions) if at < 0]
    if unknown and logit.constants:
        check_choice("alternative in nests", unknown[0], offered)
    if unknown:
        warn(
            f"nests has {listing(unknown)}, which no case offers. If new data do, predictions put"
            " it in that nest.",
            DataWarning,
        )
    if any((match_labels(logit.equations, nest) >= 0).all() for nest in checked.values()):
        raise ValueError(
            "One nest holds every alternative, so its coefficient would only rescale the others."
            " Split it, or leave out nests."
        )
    return checked


class NestedModel(ExtendedModel):
    """A nested logit on its cases."""

    kind = "nested logit"
    keywords = (*ChoiceModel.keywords, "nests", "shared_nest")
    fit_type = NestedFit
    specification_type = NestedSpecification
    specification: NestedSpecification

    @classmethod
    def suits(cls, request: Request) -> bool:
        return request.extras.get("nests") is not None

    @classmethod
    def read_parts(
        cls, request: Request, scope: Scope, options: DataOptions
    ) -> tuple[ChoiceSpecification, Sample]:
        if request.extras.get("ranked"):
            raise ValueError(
                "Under nests, ranks do not break into successive choices. Fit the first choices,"
                " or give a nest's indicator a random coefficient."
            )
        shared = request.extras.get("shared_nest", False)
        check_choice("shared_nest", shared, (False, True))
        logit, sample = read_utilities(request, scope, options, may_pack=False)
        nests = _checked_nests(request.extras["nests"], logit)
        return logit.as_kind(NestedSpecification, nests=nests, shared=bool(shared)), sample

    @classmethod
    def extending(cls, specification: ChoiceSpecification, logit: ChoiceModel) -> NestedModel:
        assert isinstance(specification, NestedSpecification)
        model = super().extending(specification, logit)
        if not (lost := model._unidentified_nests()):
            return model
        return super().extending(replace(specification, unnested=lost), logit)

    def _unidentified_nests(self) -> tuple[str, ...]:
        """List the coefficients that have no information at a point that is special in no way."""
        objective, names = self.objective(), self.specification.names
        size = self.specification.likelihood.predictor.size
        logit = objective.logit
        sample = logit.source.thinned(_SAMPLE_ROWS)
        params = np.random.default_rng(0).uniform(0.5, 0.9, len(names))
        if size:
            typical = logit.likelihood.evaluate(sample, np.zeros(size), "observed").information
            assert typical is not None
            spread = np.abs(typical.dense().diagonal()) / logit.counts.sum()
            params[:size] /= np.sqrt(size * np.where(spread > 0, spread, 1.0))
        for rows in (sample, logit.source):
            point = replace(objective, logit=replace(logit, source=rows)).evaluate(
                params, "expected"
            )
            assert point.information is not None
            if point.value == -np.inf:
                return ()
            matrix = point.information.dense()
            # A nest that no case can tell about has an information of 0, but for rounding.
            empty = size + np.flatnonzero(matrix.diagonal()[size:] < _ROUNDING * logit.counts.sum())
            matrix[empty] = matrix[:, empty] = 0.0
            flat, sizes = flat_directions(matrix)
            if not (found := last_dependent(flat.T * sizes, size)):
                break
        return tuple(names[position] for position in sorted(found))

    def objective(self) -> NestedLikelihood:  # type: ignore[override]
        return NestedLikelihood(self.logit.objective(), self.specification.partition)

    def maximize(self, options: FitOptions, start: Array | None, restart: Restart) -> ChoiceFit:
        result = estimate(self.objective(), options.settings, start, options.information, restart)
        # As a coefficient nears 0 the likelihood flattens, and the climb comes to rest anywhere.
        sizes, errors = np.abs(result.params), np.sqrt(result.covariance.variances())
        nests = np.array([p.effect == "nest" for p in self.specification.parameters], bool)
        vanishing = nests & (sizes < NEAR_ZERO) & (errors > FLAT * sizes)
        return self.fit_type(self, replace(result, diverging=result.diverging | vanishing), options)

    def derivatives(
        self, params: Array, information: str | None
    ) -> tuple[float, Array, Array | None]:
        objective = self.objective()
        public = replace(objective.logit, likelihood=self.specification.likelihood)
        point = replace(objective, logit=public).evaluate(params, information)
        matrix = None if point.information is None else point.information.dense()
        return point.value, point.score, matrix
