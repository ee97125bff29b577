"""The fit of a model with random terms."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from catglm.core.integration.profile import BoundedProfile
from catglm.core.optimize.profile import Profile
from catglm.inference.hypotheses.intervals import summary_frame
from catglm.inference.options import FitOptions
from catglm.inference.protocol import Fit
from catglm.inference.report import Section, estimate_section
from catglm.messages import Finding
from catglm.models.mixed import intraclass
from catglm.models.mixed.summary import random_facts, random_findings
from catglm.models.single.findings import findings
from catglm.models.single.fit import SingleFit, SingleResults
from catglm.results.results import tool
from catglm.results.summary import parameter_blocks

_RANGES = {"sd": (0.0, np.inf), "corr": (-1.0, 1.0)}
_SEPARATION_REMEDY = "Merge sparse levels, or drop the term."
_RUNAWAY_REMEDY = (
    "The random effects and the terms together order the responses within every group. Use fewer"
    " terms, or drop the random term and cluster the errors."
)


class MixedFit(SingleFit):
    """The fit of a model with random terms: a plain fit, or one node of a tree."""

    null_effects = ("intercept", *_RANGES)

    def results(self) -> MixedResults:
        return MixedResults(self)

    def own_findings(self) -> Iterator[Finding]:
        runaway = self.estimate.diverging[self.specification.spread].any()
        yield from findings(self, _RUNAWAY_REMEDY if runaway else _SEPARATION_REMEDY)
        yield from random_findings(self.specification, self.estimate)

    def facts(self) -> list[list[str]]:
        return [*super().facts(), *random_facts(self.specification)]

    def sections(self, alpha: float) -> list[Section]:
        coefficients, notes = super().sections(alpha)
        table = summary_frame(self, alpha)[["estimate", "se", "lower", "upper"]]
        blocks = parameter_blocks(self.specification.parameters, table, _RANGES)
        if not intraclass.obstacle(self.specification):
            latent = intraclass.intraclass_correlation(self, alpha)
            blocks.append(("Intraclass correlation (latent)", latent))
        within = (
            "Coefficients and odds ratios compare rows within a group, at the same random effects."
            " get_margeff() and standardized() average over the population of groups."
        )
        notes = notes._replace(rows=[*notes.rows, [within]])
        return [coefficients, estimate_section(blocks, alpha, "estimate"), notes]

    def conditional(self) -> SingleFit:
        start = np.delete(self.estimate.params, self.specification.spread)
        return self.model.without_effects().solve(FitOptions(), start, "never")

    def _dispersions(self) -> set[object]:
        """Identify each sd and correlation by its groups of rows, whatever they are called."""
        random = self.specification.random
        by_part = self.sample.map(
            lambda part: [
                zlib.crc32(pd.factorize(numbers)[0].tobytes())
                for numbers in random.numbers(part.table)
            ]
        )
        groups = list(zip(*by_part))
        effects = [(groups[effect.factor], effect.name) for effect in random.effects]
        return {
            *effects,
            *(frozenset((effects[i], effects[j])) for i, j in random.dispersion.pairs),
        }

    def extends(self, smaller: Fit) -> bool:
        if not isinstance(smaller, MixedFit):
            return super().extends(smaller)
        return smaller._dispersions() <= self._dispersions()

    def approximated_like(self, other: Fit) -> SingleFit:
        """Refit by another fit's rule if that is coarser and unsettled, so that errors cancel."""
        theirs = other.specification.fitted if isinstance(other, MixedFit) else None
        points = self.specification.fitted.rule.points
        if theirs is None or theirs.accuracy.settled or theirs.rule.points >= points:
            return self
        specification = replace(self.specification, quadrature=theirs.rule.points)
        return self.model.of(specification, self.sample).solve(self.options, self.estimate.params)

    def profile(self, index: int) -> Profile:
        objective = self.model.marginal_objective()
        limits = _RANGES.get(self.specification.parameters[index].effect, (-np.inf, np.inf))
        return BoundedProfile(objective, self.options.settings, self.estimate, index, *limits)

    @cached_property
    def null_loglike(self) -> float:
        """The log-likelihood with intercepts, any offset and the random terms only."""
        cdf = self.likelihood.cdf_at(self.estimate.params)
        null = replace(self.specification, regressors=(), aliased=(), cdf=cdf)
        return self.model.of(null, self.sample).solve(FitOptions()).estimate.loglike

    def random_effects(self) -> pd.DataFrame:
        """Tabulate the modes and their conditional standard deviations."""
        random, frames = self.specification.random, {}
        mixing = random.dispersion.mixing
        for factor, own, groups in zip(
            random.factors, random.by_factor, self.specification.fitted.groups
        ):
            block = np.eye(len(own)) if mixing is None else mixing[np.ix_(own, own)]
            covariance = groups.modes.covariance[: len(own), : len(own)]
            variances = np.einsum("ij,jkg,ik->ig", block, covariance, block)
            errors, names = np.sqrt(np.maximum(variances, 0.0)), groups.names()
            for effect, mode, sd in zip(own, block @ groups.modes.values, errors):
                frame = pd.DataFrame({"estimate": mode + 0.0, "sd": sd}, names)
                frames[factor.name, random.effects[effect].name] = frame
        return pd.concat(frames, names=["factor", "effect", "group"])


class MixedResults(SingleResults):
    """The fit of a model with random terms."""

    _fit: MixedFit

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each group's conditional mode (`estimate`) and conditional standard deviation (`sd`).

        The index is (factor, effect, group). The effects add to the slopes' terms, with their sign.
        """
        return self._fit.random_effects()

    intraclass_correlation = tool(intraclass.intraclass_correlation)
