"""The fit of a choice model."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from catglm.core.optimize.row_objective import marginal_loglike
from catglm.inference.hypotheses.intervals import summary_frame
from catglm.inference.hypotheses.wald import withheld
from catglm.inference.options import FitOptions
from catglm.inference.report import Section, estimate_section
from catglm.messages import AliasingWarning, Finding, listing
from catglm.models.choice.layout import AVAILABLE
from catglm.models.choice.results import ChoiceResults
from catglm.models.choice.specification import ChoiceSpecification
from catglm.models.single import description
from catglm.models.single.findings import findings
from catglm.models.single.fit import SingleFit
from catglm.models.single.summary import reading_notes
from catglm.results.summary import parameter_blocks


class ChoiceFit(SingleFit):
    """The fit of a choice model of any kind."""

    specification: ChoiceSpecification

    def results(self) -> ChoiceResults:
        return ChoiceResults(self)

    def own_findings(self) -> Iterator[Finding]:
        if fixed := self.specification.fixed:
            yield Finding(
                f"Dropped the aliased parameters {listing(fixed)}: on these cases, the others can"
                " do all that they would. This happens when some alternatives are never offered"
                " together, and the constants of each such set then have a reference of their own."
                " A prediction that would need them is NaN.",
                AliasingWarning,
            )
        yield from findings(self)

    def facts(self) -> list[list[str]]:
        specification = self.specification
        model, categories, equation, *others = super().facts()
        if specification.is_random_utility:
            ranked = "rank-ordered " * (specification.outcome == "ranks")
            model = [
                "Model",
                f"{description.triplet(specification)}: {ranked}{specification.title}",
            ]
        if specification.layout.by_place:
            categories = ["Categories", f"each case's own, up to {len(specification.equations):,}"]
        elif all(column.varies for column in specification.utility_columns(specification.active)):
            categories[1] = categories[1].rpartition(" (reference")[0]
        has_utilities = specification.attributes or specification.further_parameters()
        if specification.is_random_utility and has_utilities:
            equation = ["Utility", specification.utility_text()]
        elif not specification.constants:
            equation[1] = equation[1].replace("alpha_j + ", "").replace("alpha_j", "0")
        return [model, categories, equation, *specification.facts(), *others]

    def sections(self, alpha: float) -> list[Section]:
        specification, table = self.specification, summary_frame(self, alpha)
        shapes = np.array([p.effect == "shape" for p in specification.parameters], bool)
        table.loc[self.estimate.at_limit & shapes, "estimate"] = np.inf
        if withheld(self).all():
            table = table[["estimate"]]
        notes = reading_notes(self, alpha)
        if (
            specification.active
            and specification.is_random_utility
            and specification.sign == "plus"
        ):
            notes[0] = [specification.meaning()]
        blocks = parameter_blocks(specification.parameters, table)
        return [estimate_section(blocks, alpha), Section("notes", notes)]

    @cached_property
    def _conditional(self) -> SingleFit:
        outcome = "marks" if self.specification.outcome == "ranks" else self.specification.outcome
        return self.model.plain(outcome=outcome).solve(FitOptions())

    def conditional(self) -> SingleFit:
        plain = type(self.specification) is ChoiceSpecification
        return self if plain and self.specification.outcome != "ranks" else self._conditional

    @cached_property
    def null_loglike(self) -> float:
        """The log-likelihood with any constants and offset only, and no nests or random terms."""
        specification = self.specification
        rows = self.sample.in_memory("The null model")
        shares_alone = specification.constants and specification.outcome != "ranks"
        if (
            shares_alone
            and not specification.offset
            and np.asarray(rows.table.columns[AVAILABLE]).all()
        ):
            return marginal_loglike(self.sample.totals.counts)
        cdf = self.likelihood.cdf_at(self.estimate.params)
        null = self.model.plain(regressors=(), cdf=cdf)
        return null.solve(FitOptions()).estimate.loglike
