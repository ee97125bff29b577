"""From the rows of long data to an observation for each case."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catglm.core import Array
from catglm.data.columns import Coded, Table
from catglm.data.levels import SeenValues
from catglm.data.sample import Observations
from catglm.formula.gathering import Cleaned, Gatherer, any_missing
from catglm.formula.scope import Scope
from catglm.messages import as_list
from catglm.models.choice import outcomes
from catglm.models.choice.cases import Cases
from catglm.models.choice.layout import STAGE, Layout

_CHOSEN = "(chosen)"
_READERS = {
    "marks": outcomes.read_marks,
    "counts": outcomes.read_counts,
    "ranks": outcomes.read_ranks,
}


class Choices(NamedTuple):
    """Long rows, and what their cases chose. `kind` is "marks", "counts" or "ranks"."""

    cases: Cases
    outcome: outcomes.Outcome
    kind: str

    @classmethod
    def read(
        cls,
        scope: Scope,
        case: str | tuple[str, ...],
        alternative: str | None,
        gatherer: Gatherer,
        kind: str | None,
    ) -> Choices:
        """Read the registered columns. With no `kind`, the response holds marks or counts."""
        table, missing = scope.read()
        program = gatherer.response[0]
        # An alternative without a rank is one that was not ranked.
        gaps = {n: missing.pop(n) for n in program.variables if n in missing and kind == "ranks"}
        unranked = any_missing(gaps, len(table))
        cases = Cases.find(table, missing, as_list(case), alternative)
        if (blank := ~cases.any(~unranked)).any():
            cases = replace(cases, missing={**missing, program.variables[0]: blank[cases.numbers]})
        any_missing(cases.missing, len(table), gatherer.missing)
        used = ~cases.incomplete[cases.numbers] & ~unranked
        if not used.any():
            raise ValueError("No rows are left: the data are empty, or every case is incomplete.")
        marks = Table({name: cases.table.columns[name] for name in program.variables}, len(table))
        column = program.evaluate(marks if used.all() else marks.take(np.flatnonzero(used)))
        arguments = (column, program.expression.code, cases, used)
        kind = kind or ("counts" if outcomes.holds_counts(*arguments) else "marks")
        return cls(cases, _READERS[kind](*arguments), kind)

    def cleaned(self, layout: Layout, gatherer: Gatherer, names: Iterable[str]) -> Cleaned:
        """Return the complete cases with their choices: for counts, once for each that was made."""
        cases, (rows, counts, stages) = self.cases, self.outcome
        names = [*names, *filter(None, [gatherer.weights, *gatherer.design])]
        if stages is not None:
            cases = replace(cases, table=cases.table.assign({STAGE: stages}))
            names.append(STAGE)
        owners, chosen = cases.numbers[rows], layout.codes(cases)[rows]
        codes = np.zeros(len(cases), np.intp)
        codes[owners] = chosen
        table = layout.by_case(cases, names)
        table = table.assign({_CHOSEN: Coded(codes, layout.alternatives, declared=True)})
        program = replace(gatherer.response[0], variables=[_CHOSEN], source=None)
        unplaced = {name: cases.missing[name] for name in gatherer.design if name in cases.missing}
        part = replace(gatherer, response=[program], offsets=()).select(
            table,
            cases.incomplete,
            cases.any(any_missing(unplaced, len(cases.table))),
            cases.labels,
        )
        return part if counts is None else _counted(part, owners, chosen, counts)

    def sample(
        self, layout: Layout, gatherer: Gatherer, part: Cleaned, keep_all: bool
    ) -> Observations:
        """Settle the categories. Unless `keep_all`, they are the alternatives ever preferred."""
        if self.kind == "counts" and gatherer.weighting == "sampling":
            raise ValueError(
                "sampling_weights do not apply to counts. Give each sampled choice its own case."
            )
        summary = gatherer.summarize(part)
        present = summary.seen.present
        if keep_all and present:
            present = layout.alternatives
        elif self.outcome.stages is not None:
            ranked = self.rows_in(part) & (self.outcome.stages < outcomes.UNRANKED)
            present = tuple(Coded(layout.codes(self.cases)[ranked], layout.alternatives).present())
        seen = SeenValues(0, present, layout.alternatives)
        *_, finish = gatherer.settle([summary._replace(seen=seen)])
        return self.marked(finish(part))

    def marked(self, sample: Observations) -> Observations:
        """Say in a sample of counts that its weights are frequencies, and that cases repeat."""
        if self.kind != "counts":
            return sample
        return replace(
            sample,
            grouped=True,
            response=replace(sample.response, kind="counts"),
            provenance=replace(sample.provenance, weighting="frequency"),
        )

    def rows_in(self, part: Cleaned) -> Array:
        """Mark the long rows of the cases that were kept."""
        kept = np.zeros(len(self.cases), bool)
        kept[slice(None) if part.positions is None else part.positions] = True
        return kept[self.cases.numbers]


def _counted(part: Cleaned, owners: Array, chosen: Array, counts: Array) -> Cleaned:
    """Give each count an observation, from its case's position and its alternative's code."""
    place = np.full(len(part.labels), -1)
    place[slice(None) if part.positions is None else part.positions] = np.arange(len(part.table))
    kept = place[owners] >= 0
    rows = place[owners[kept]]
    return part._replace(
        table=part.table.take(rows),
        outcome=replace(part.outcome, codes=chosen[kept]),
        weights=counts[kept] * (1.0 if part.weights is None else part.weights[rows]),
        positions=owners[kept],
        n_zero_weight=part.n_zero_weight + len(part.table) - len(np.unique(rows)),
    )
