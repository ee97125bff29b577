"""The best model for one node: its ratio, its cdf and its design."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, partial
from typing import Any

import numpy as np

from catglm.core.distributions.cdfs import AnyCdf
from catglm.data.sample import Observations
from catglm.models.single.specification import SingleSpecification
from catglm.selection.candidates import Candidate, Effects, Search, with_effects
from catglm.selection.guess import Moments
from catglm.selection.splits import Split
from catglm.selection.stepwise import descend, neighbors

# Triplets this close to a node's best, in units of the criterion, are looked at more closely.
_CLOSE = 4.0
_DESIGNS_FOR_EVERY_CDF = 16
_CDFS_SEARCHED_AGAIN = 4


class Stage(IntEnum):
    """What a split has had so far."""

    NEW = 0
    SKETCHED = 1
    DESIGNS = 2
    CDFS = 3
    CONFIRMED = 4


@dataclass(eq=False)
class NodeSearch:
    """Searches one split in stages of rising cost. `best` is the best that any stage has found."""

    search: Search
    all_rows: Observations
    moments: Moments
    ratios: list[str]
    cdfs: list[AnyCdf]
    on_fit: Callable[[], object]
    split: Split
    stage: Stage = Stage.NEW
    tried: dict[tuple[str, int, Effects], Candidate] = field(default_factory=dict)
    _templates: dict[tuple[str, int], SingleSpecification] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # With two children every ratio is the same binary model.
        self.ratios = self.ratios if len(self.split) > 2 else self.ratios[:1]

    @cached_property
    def rows(self) -> Observations:
        """The rows under the node, with its children as the categories."""
        members = np.full(len(self.all_rows.response.categories), -1)
        for child, categories in enumerate(self.split):
            members[list(categories)] = child
        response = replace(
            self.all_rows.response, categories=tuple(range(len(self.split))), has_order=True
        )
        return self.all_rows.regroup(members, response).in_memory("search_tree")

    @property
    def best(self) -> Candidate:
        """The best candidate so far."""
        return min(self.tried.values(), key=lambda candidate: round(candidate.score, 6))

    def _template(self, ratio: str, cdf: int) -> SingleSpecification:
        if (ratio, cdf) not in self._templates:
            self._templates[ratio, cdf] = self.search.specify(
                self.rows.response, ratio=ratio, cdf=self.cdfs[cdf]
            )
        return self._templates[ratio, cdf]

    def _attempt(
        self, ratio: str, cdf: int, effects: Effects, near: Any, thorough: bool = False
    ) -> Candidate:
        key = (ratio, cdf, effects)
        if thorough or key not in self.tried:
            found = self.search.attempt(
                with_effects(self._template(ratio, cdf), effects), self.rows, near, thorough
            )
            # A node's model must be usable for every row, and have no column to spare.
            flawed = found.fit is not None and (
                found.fit.specification.aliased or found.status == "boundary"
            )
            self.tried[key] = found._replace(score=math.inf) if flawed else found
            if found.fit is not None:
                found.fit.remove_data()
            self.on_fit()
        return self.tried[key]

    def _descend(self, ratio: str, cdf: int, start: Effects) -> None:
        terms = self._template(ratio, cdf).terms
        moves = partial(neighbors, terms, allow_local=len(self.split) > 2)
        for _ in descend(start, moves, partial(self._attempt, ratio, cdf)):
            pass

    def _close(self, margin: float) -> Iterator[tuple[str, int, Effects]]:
        limit = self.best.score + margin
        return iter(
            sorted(
                (key for key, found in self.tried.items() if found.score <= limit),
                key=lambda key: self.tried[key].score,
            )
        )

    def _leaders(self) -> dict[tuple[str, int], Effects]:
        leaders: dict[tuple[str, int], Effects] = {}
        for ratio, cdf, effects in self._close(_CLOSE):
            leaders.setdefault((ratio, cdf), effects)
        return leaders

    def _sketch(self) -> None:
        """Fit the design that score statistics suggest, or a smaller one if that cannot win."""
        kinds = {ratio != "reference": ratio for ratio in reversed(self.ratios)}
        guesses = {ratio: self.moments.designs(self.split, kind) for kind, ratio in kinds.items()}
        ratio = min(guesses, key=lambda ratio: (guesses[ratio][0], self.ratios.index(ratio)))
        for effects in reversed(guesses[ratio][1]):
            if math.isfinite(self._attempt(ratio, 0, effects, None).score):
                return

    def _screen(self) -> None:
        """Search the designs with the first cdf, for each ratio, from the best design so far."""
        for ratio in self.ratios:
            self._descend(ratio, 0, next(self._close(0.0))[2])

    def _vary_cdf(self) -> None:
        """Try every cdf on the leading designs, then search the designs again for close ones."""
        # A search down from every term can find what the search up from none passed by.
        terms = self.moments.terms
        full = tuple("scale" if term.effect == "scale" else "global" for term in terms)
        self._descend(self.ratios[0], 0, full)
        designs = dict.fromkeys(
            (ratio, effects) for ratio, _, effects in self._close(_CLOSE + self.search.cost / 2)
        )
        for ratio, effects in list(designs)[:_DESIGNS_FOR_EVERY_CDF]:
            for cdf in range(1, len(self.cdfs)) if any(effects) else ():
                self._attempt(ratio, cdf, effects, None)
        for (ratio, cdf), effects in list(self._leaders().items())[:_CDFS_SEARCHED_AGAIN]:
            self._descend(ratio, cdf, effects)

    def _confirm(self) -> None:
        """Fit the leader in full, until the leader is one that has been."""
        confirmed = set()
        while (key := next(self._close(0.0))) not in confirmed:
            self._attempt(*key, None, thorough=True)
            confirmed.add(key)

    def advance(self) -> None:
        """Run the next stage."""
        (self._sketch, self._screen, self._vary_cdf, self._confirm)[self.stage]()
        self.stage = Stage(self.stage + 1)
        # Thousands of splits cannot each keep a copy of their rows.
        vars(self).pop("rows", None)
