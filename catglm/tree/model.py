"""One CatGLM for each node, and their fits joined into one result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg

from catglm.core import Array
from catglm.core.estimation import Estimate
from catglm.core.information import Covariance
from catglm.core.starts import Restart
from catglm.formula.sample import Sample
from catglm.inference.protocol import FitOptions, ModelTerm
from catglm.model.base import CategoricalModel
from catglm.model.component import ComponentResults
from catglm.model.flat import CatGLM
from catglm.model.results import CatGLMResults
from catglm.tree.partition import Tree
from catglm.tree.specification import TreeSpecification


@contextmanager
def naming_node(name: str) -> Iterator[None]:
    """Say in which node an error arose."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if hasattr(error, "message"):
            error.message = f"Node {name}: {error.message}"
        error.args = (f"Node {name}: {error.args[0]}", *error.args[1:])
        raise


class TreeModel(CategoricalModel):
    """The model that `catglm(..., tree=)` builds."""

    kind = "tree"
    specification: TreeSpecification

    def node_sample(self, name: str) -> Sample:
        """Return the rows under a node, with its children as the categories."""
        specification = self.specification
        return self.sample.regroup(specification.members(name), specification.nodes[name].response)

    @cached_property
    def nodes(self) -> dict[str, CatGLM]:
        """The model at each node."""
        return {
            name: CatGLM.of(node, self.node_sample(name))
            for name, node in self.specification.nodes.items()
        }

    def with_nodes(self, nodes: dict[str, CatGLM]) -> Self:
        """Return the same tree and rows with these models at the nodes."""
        model = self.of(
            self.specification.with_nodes(
                {name: node.specification for name, node in nodes.items()}
            ),
            self.sample,
        )
        model.nodes = nodes
        return model

    def on(self, sample: Sample) -> Self:
        model, nodes = self.of(self.specification, sample), {}
        for name, node in self.specification.nodes.items():
            with naming_node(name):
                nodes[name] = CatGLM.checked_on(node, model.node_sample(name))
        return model.with_nodes(nodes)

    def solve(
        self, options: FitOptions, start: Array | None = None, restart: Restart = "always"
    ) -> TreeResults:
        fits, specification = {}, self.specification
        for name, node in self.nodes.items():
            with naming_node(name):
                own = replace(options, **specification.node_options.get(name, {}))
                fits[name] = node.solve(
                    own, None if start is None else start[specification.slices[name]], restart
                )
        return TreeResults(self, fits, options)

    def derivatives(
        self, params: Array, information: str | None
    ) -> tuple[float, Array, Array | None]:
        values, scores, matrices = zip(
            *(
                node.derivatives(params[self.specification.slices[name]], information)
                for name, node in self.nodes.items()
            )
        )
        return (
            sum(values),
            np.concatenate(scores),
            linalg.block_diag(*matrices) if information else None,
        )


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


class TreeResults(CatGLMResults):
    """A fitted tree. Its parameters are those of its nodes, named `node.parameter`."""

    def __init__(
        self, model: TreeModel, fits: dict[str, ComponentResults], options: FitOptions
    ) -> None:
        super().__init__(model, _joined([fit.estimate for fit in fits.values()]), options)
        self.fits = fits

    @property
    def tree(self) -> Tree:
        """The tree, with every node named."""
        return self.specification.tree

    @cached_property
    def nodes(self) -> dict[str, ComponentResults]:
        """The ordinary result of each node, by name."""
        if self.cov_type != "nonrobust":
            # The joint covariance counts every cluster, also those with no rows under a node.
            for name, fit in self.fits.items():
                fit.covariance = Covariance(
                    self.covariance.root[self.specification.slices[name]], df=self.covariance.df
                )
        return self.fits

    @property
    def components(self) -> Mapping[Any, ComponentResults]:
        return self.nodes

    def refit(
        self,
        changes: Mapping[ModelTerm, str | None] | None = None,
        sample: Sample | None = None,
        start: Any = None,
        **options: Any,
    ) -> TreeResults:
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
                fits[name] = ComponentResults(fit.model, fit.estimate, fit.options)
        return TreeResults(
            model.with_nodes({name: fit.model for name, fit in fits.items()}),
            fits,
            replace(self.options, **options),
        )

    def remove_data(self) -> None:
        """Forget the rows, in every node too."""
        for fit in self.nodes.values():
            fit.remove_data()
        super().remove_data()
        self.model.nodes = {name: fit.model for name, fit in self.fits.items()}
