"""The fits of a tree's nodes, joined into one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from catglm.core.information import Covariance
from catglm.core.optimize.verdict import Estimate
from catglm.data.sample import Sample
from catglm.inference.options import FitOptions
from catglm.inference.parameters import ModelTerm, qualified
from catglm.inference.protocol import Fit
from catglm.inference.report import Section
from catglm.inference.variance.uncertainty import Uncertainty
from catglm.messages import Finding
from catglm.models.mixed.fit import MixedFit
from catglm.models.single.fit import SingleFit, SingleResults
from catglm.models.tree.partition import Tree
from catglm.results.fit import BaseFit
from catglm.results.results import CatGLMResults
from catglm.results.summary import node_facts
from catglm.saving.values import State


def _joined(estimates: list[Estimate]) -> Estimate:
    def each(name: str) -> list[Any]:
        return [getattr(estimate, name) for estimate in estimates]

    joined: dict[str, Any] = {
        name: np.concatenate(each(name)) for name in ("params", "diverging", "at_limit")
    }
    joined |= {
        name: sum(each(name))
        for name in ("loglike", "iterations", "decrement", "n_binding", "penalty")
    }
    return Estimate(
        covariance=Covariance(
            linalg.block_diag(*(covariance.root for covariance in each("covariance")))
        ),
        ridge=linalg.block_diag(*each("ridge")),
        stationary=all(each("stationary")),
        information=" and ".join(dict.fromkeys(each("information"))),
        **joined,
    )


class TreeFit(BaseFit):
    """A fitted tree. Its parameters are those of its nodes, named `node.parameter`."""

    def __init__(self, model: Any, fits: dict[str, SingleFit], options: FitOptions) -> None:
        super().__init__(model, _joined([fit.estimate for fit in fits.values()]), options)
        self.fits = fits
        self.null_effects = tuple({effect for fit in fits.values() for effect in fit.null_effects})

    @property
    def components(self) -> Mapping[Any, SingleFit]:
        """The fit of each node, by name."""
        return self.fits

    @cached_property
    def covariance(self) -> Uncertainty:
        """The joint covariance, of which each node takes its part if it is robust."""
        covariance = self.options.variance.of(self)
        if self.options.variance.robust:
            # It counts every cluster, also those with no rows under a node.
            for name, fit in self.fits.items():
                fit.covariance = covariance.part(self.specification.slices[name])
        return covariance

    @property
    def null_loglike(self) -> float:
        return sum(fit.null_loglike for fit in self.fits.values())

    @property
    def effective_df(self) -> float:
        return sum(fit.effective_df for fit in self.fits.values())

    def results(self) -> TreeResults:
        mixed = any(isinstance(fit, MixedFit) for fit in self.fits.values())
        return MixedTreeResults(self) if mixed else TreeResults(self)

    def conditional(self) -> TreeFit:
        fits = {name: fit.conditional() for name, fit in self.fits.items()}
        return self._with_fits(fits, FitOptions())

    def approximated_like(self, other: Fit) -> TreeFit:
        """Refit each node whose integral the other fit's node of that name approximates."""
        fits = {
            name: fit.approximated_like(other.components.get(name, fit))
            for name, fit in self.fits.items()
        }
        return self._with_fits(fits, self.options)

    def _with_fits(self, fits: dict[str, SingleFit], options: FitOptions) -> TreeFit:
        if fits == self.fits:
            return self
        model = self.model.with_nodes({name: fit.model for name, fit in fits.items()})
        return TreeFit(model, fits, options)

    def own_findings(self) -> Iterator[Finding]:
        for name, fit in self.components.items():
            for finding in fit.own_findings():
                yield finding._replace(text=f"Node {name}: {finding.text}")

    def sections(self, alpha: float) -> list[Section]:
        _ = self.covariance
        sections = [Section("drawing", [[line] for line in self.specification.drawing()])]
        for name, fit in self.components.items():
            size = f"llf {fit.estimate.loglike:.6f} on {fit.sample.nobs:,.10g} observations"
            sections.append(
                Section(
                    "facts", [*fit.facts(), *node_facts(self, name), ["Fit", size]], f"Node {name}"
                )
            )
            sections += fit.sections(alpha)
        return sections

    def state(self) -> State:
        _ = self.covariance
        nodes = {name: fit.state() for name, fit in self.components.items()}
        return {"nodes": nodes, **super().state()}

    def refit(
        self,
        changes: Mapping[ModelTerm, str | None] | None = None,
        sample: Sample | None = None,
        start: Any = None,
        **options: Any,
    ) -> TreeFit:
        model = self.model.of(self.specification, sample or self.sample)
        fits = {}
        for name, fit in self.fits.items():
            own = {
                term._replace(node=None): effect
                for term, effect in (changes or {}).items()
                if term.node == name
            }
            if own or options or sample is not None or start is not None:
                fits[name] = fit.refit(
                    own,
                    None if sample is None else model.node_sample(name),
                    start and start.fits[name],
                    **options,
                )
            else:
                fits[name] = type(fit)(fit.model, fit.estimate, fit.options)
        return TreeFit(
            model.with_nodes({name: fit.model for name, fit in fits.items()}),
            fits,
            replace(self.options, **options),
        )

    def remove_data(self) -> None:
        """Forget the rows, in every node too."""
        _ = self.covariance
        for fit in self.components.values():
            fit.remove_data()
        super().remove_data()
        self.model.nodes = {name: fit.model for name, fit in self.fits.items()}


class TreeResults(CatGLMResults):
    """A fitted tree. Its parameters are those of its nodes, named `node.parameter`."""

    @property
    def tree(self) -> Tree:
        """The tree, with every node named."""
        return self._fit.specification.tree

    @cached_property
    def nodes(self) -> dict[Any, SingleResults]:
        """The ordinary result of each node, by name."""
        _ = self._fit.covariance
        return {name: fit.results() for name, fit in self._fit.components.items()}


class MixedTreeResults(TreeResults):
    """A fitted tree with random terms. Each node's effects are independent of the others'."""

    @property
    def random_effects(self) -> pd.DataFrame:
        """Each node's `random_effects`, with factors named `node.factor`."""
        return pd.concat(
            fit.random_effects().rename(partial(qualified, name), level="factor")
            for name, fit in self._fit.components.items()
            if isinstance(fit, MixedFit)
        )
