"""What a summary shows of one (ratio, cdf, design) model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from catglm.inference.effects.coefficients import intercepts
from catglm.inference.hypotheses.intervals import summary_frame
from catglm.inference.hypotheses.wald import withheld
from catglm.inference.parameters import SLOPES
from catglm.inference.report import estimate_section
from catglm.models.single import description
from catglm.results.summary import MOST_INTERCEPTS, parameter_blocks

_OWN_EFFECTS = ("intercept", *SLOPES, "phi", "scale", "shape")


def model_facts(fit: Any) -> list[list[str]]:
    """Name the model, its categories and its equation."""
    specification = fit.specification
    model = description.triplet(specification)
    if name := description.classical_name(specification):
        model += f": {name}"
    if (thresholds := specification.likelihood.predictor.thresholds) != "flexible":
        model += f", with {thresholds} thresholds"
    return [
        ["Model", model],
        ["Categories", description.category_order(specification)],
        ["Equation", description.equation(specification)],
    ]


def coefficient_rows(fit: Any, alpha: float) -> Sequence[Sequence[str]]:
    """Tabulate the estimates, by effect."""
    table = summary_frame(fit, alpha)
    table.loc[fit.estimate.at_limit, "estimate"] = np.inf
    blocks = parameter_blocks(fit.specification.parameters, table, _OWN_EFFECTS)
    predictor = fit.likelihood.predictor
    if 0 < predictor.n_equations <= MOST_INTERCEPTS and predictor.constraint is not None:
        blocks.append(("Implied intercepts", intercepts(fit, alpha)))
    if withheld(fit).all():
        blocks = [(heading, part[["estimate"]]) for heading, part in blocks]
    return estimate_section(blocks, alpha).rows


def reading_notes(fit: Any, alpha: float) -> list[list[str]]:
    """Say how to read the estimates."""
    notes = [description.meaning(fit.specification)] if fit.specification.active else []
    if fit.likelihood.predictor.has("shape") and not fit.estimate.at_limit[-1]:
        df, lower, upper = fit.results().student_df(alpha)
        interval = f"{100 * (1 - alpha):g}% interval {lower:.3g} to {upper:.3g}"
        notes.append(f"Student's df is {df:.3g} ({interval}).")
    return [[note] for note in notes + fit.specification.remarks()]
