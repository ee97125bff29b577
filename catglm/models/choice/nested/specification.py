"""A nested logit, without its rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from catglm.core import Array
from catglm.core.expansion import Expansion
from catglm.core.rows import Rows
from catglm.data.columns import match_labels
from catglm.inference.parameters import Parameter
from catglm.inference.specification import Outline, Specification
from catglm.messages import listing
from catglm.models.choice.layout import Menu
from catglm.models.choice.nested import likelihood
from catglm.models.choice.nested.likelihood import Nests, Shares
from catglm.models.choice.specification import ChoiceSpecification
from catglm.models.single.specification import SingleSpecification

_SHARED = "nest.shared"


@dataclass(frozen=True, eq=False, kw_only=True)
class NestedSpecification(ChoiceSpecification):
    """Utilities, and the alternatives in each nest. Any other alternative stands alone.

    Attributes
    ----------
    unnested : tuple of str
        The coefficients that the cases cannot determine, and that stay at 1.
    """

    nests: Mapping[str, tuple[Any, ...]]
    shared: bool = False
    unnested: tuple[str, ...] = ()

    title = "nested logit"
    odds_obstacle = "in a nested logit the odds of two alternatives depend on the others"

    @cached_property
    def _slots_by_nest(self) -> dict[str, Array]:
        """The slots of each nest that has several."""
        found = {name: match_labels(nest, self.equations) for name, nest in self.nests.items()}
        return {name: at[at >= 0] for name, at in found.items() if (at >= 0).sum() > 1}

    def _name(self, nest: str) -> str:
        return _SHARED if self.shared else f"nest.{nest}"

    def further_parameters(self) -> list[Parameter]:
        names = dict.fromkeys(map(self._name, self._slots_by_nest))
        return [Parameter(name, "nest") for name in names if name not in self.unnested]

    @cached_property
    def partition(self) -> Nests:
        """The nests as the likelihood sees them. Those without a coefficient act as one."""
        names = [parameter.name for parameter in self.further_parameters()]
        free = [nest for nest in self._slots_by_nest if self._name(nest) in names]
        of_slot = np.full(len(self.equations), len(free))
        ties = np.zeros((len(free) + 1, len(names)))
        for number, nest in enumerate(free):
            of_slot[self._slots_by_nest[nest]] = number
            ties[number, names.index(self._name(nest))] = 1.0
        return Nests(of_slot, ties[: of_slot.max() + 1])

    @property
    def lost_parameters(self) -> tuple[str, ...]:
        return (*self.fixed, *self.unnested)

    def unaliased(self) -> Self:
        return replace(super().unaliased(), unnested=())

    @property
    def may_pack(self) -> bool:
        return False

    def shares(self, params: Array, menu: Menu) -> Array:
        slopes, coefficients = np.split(params, [self.likelihood.predictor.size])
        rows, nests = self.menu_rows(menu), self.partition
        eta, _ = self.likelihood.eta(slopes, rows)
        shares = Shares.of(nests, nests.lambdas(coefficients), eta, rows.available)
        return shares.within * shares.nests[nests.of_slot] * menu.available

    def _expand(self, params: Array, menu: Menu) -> tuple[Expansion, Expansion]:
        eta = self.expand_differences(params, menu)
        return likelihood.expand(self.partition, params, eta, menu.available)

    def expand_shares(self, params: Array, menu: Menu) -> Expansion:
        return self._expand(params, menu)[0]

    def expand_logsum(self, params: Array, menu: Menu) -> Expansion:
        return self._expand(params, menu)[1] + self.last(params, menu)

    def choice_loglikes(self, params: Array, rows: Rows) -> Array:
        return likelihood.row_loglikes(self.likelihood, self.partition, params, rows)

    def choice_scores(self, params: Array, rows: Rows) -> Array:
        return likelihood.row_scores(self.likelihood, self.partition, params, rows)

    def start_from(self, other: SingleSpecification, params: Array) -> Array | None:
        start = super().start_from(other, params)
        if start is not None:
            start[[p.effect == "nest" and p.name not in other.names for p in self.parameters]] = 1.0
        return start

    def _tied_sets(self) -> dict[str, set[frozenset[Any]]]:
        """List the sets of alternatives that have each coefficient."""
        tied: dict[str, set[frozenset[Any]]] = {p.name: set() for p in self.further_parameters()}
        for nest, slots in self._slots_by_nest.items():
            tied.get(self._name(nest), set()).add(frozenset(self.equations[s] for s in slots))
        return tied

    def extends(self, smaller: Specification) -> bool:
        if not isinstance(smaller, NestedSpecification):
            return super().extends(smaller)
        own = self._tied_sets().values()
        return all(
            nests == set().union(*(tied for tied in own if tied <= nests))
            for nests in smaller._tied_sets().values()
        )

    def outline(self) -> Outline:
        outline = super().outline()
        return outline._replace(design=f"{outline.design}, nested")

    def facts(self) -> list[list[str]]:
        nests = [f"{name} ({listing(nest, 8)})" for name, nest in self.nests.items()]
        placed = [label for nest in self.nests.values() for label in nest]
        alone = np.flatnonzero(match_labels(self.equations, placed) < 0)
        nests += [f"alone: {listing([self.equations[i] for i in alone], 8)}"] * bool(len(alone))
        return [["Nests", "; ".join(nests)]]

    def remarks(self) -> list[str]:
        return [
            "Within a nest, utilities are divided by its coefficient. At 1 it is the conditional"
            " logit, and nearer 0 its alternatives are closer substitutes. The table tests 0; test"
            " 1 with t_test(), or with lr_test() against the conditional logit."
        ]

    def arguments(self) -> dict[str, Any]:
        nests = {name: list(nest) for name, nest in self.nests.items()}
        shared = {"shared_nest": True} if self.shared else {}
        return {**super().arguments(), "nests": nests, **shared}
