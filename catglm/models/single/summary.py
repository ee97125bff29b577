"""What a summary shows of one (ratio, cdf, design) model."""

from __future__ import annotations

from typing import Any

import numpy as np

from catglm.inference.effects.coefficients import intercepts
from catglm.inference.hypotheses.intervals import summary_frame
from catglm.inference.report import estimate_header, estimate_rows
from catglm.models.single import description

_GROUPS = {
    "intercept": "Intercepts",
    "global": "Global effects",
    "local": "Local effects",
    "stereotype": "Stereotype effects",
    "phi": "Stereotype scores",
    "scale": "Scale effects (log)",
    "shape": "Shape of the cdf",
}
_MOST_INTERCEPTS = 30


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


def coefficient_rows(fit: Any, alpha: float) -> list[list[str]]:
    """Tabulate the estimates, by effect."""
    table = summary_frame(fit, alpha)
    effects = np.array([p.effect for p in fit.specification.parameters])
    table.loc[fit.estimate.at_limit, "estimate"] = np.inf
    rows = [estimate_header(alpha)]
    for effect, heading in _GROUPS.items():
        part = table[effects == effect]
        if effect == "intercept" and len(part) > _MOST_INTERCEPTS:
            heading = f"{heading} (the first and last 3 of {len(part):,}; see summary_frame())"
            part = part.iloc[[0, 1, 2, -3, -2, -1]]
        rows += [[heading], *estimate_rows(part)] if len(part) else []
    if (
        0 < fit.likelihood.predictor.n_equations <= _MOST_INTERCEPTS
        and fit.likelihood.predictor.constraint is not None
    ):
        rows += [["Implied intercepts"], *estimate_rows(intercepts(fit, alpha))]
    return rows


def reading_notes(fit: Any, alpha: float) -> list[list[str]]:
    """Say how to read the estimates."""
    notes = [description.meaning(fit.specification)] if fit.specification.active else []
    if fit.likelihood.predictor.n_shape and not fit.estimate.at_limit.any():
        df, lower, upper = fit.results().student_df(alpha)
        interval = f"{100 * (1 - alpha):g}% interval {lower:.3g} to {upper:.3g}"
        notes.append(f"Student's df is {df:.3g} ({interval}).")
    return [[note] for note in notes + fit.specification.remarks()]
