"""The printed summary of a fit, and the call that reproduces it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from catglm.inference.hypotheses import wald
from catglm.inference.hypotheses.intervals import summary_frame
from catglm.inference.options import FitOptions
from catglm.inference.parameters import Parameter
from catglm.inference.protocol import has_criteria, likelihood_obstacle
from catglm.inference.report import (
    EscapedFrame,
    Report,
    Section,
    child_labels,
    column_titles,
    pvalue_text,
)
from catglm.results.fit import BaseFit

HEADINGS = {
    "intercept": "Intercepts",
    "global": "Global effects",
    "local": "Local effects",
    "stereotype": "Stereotype effects",
    "phi": "Stereotype scores",
    "scale": "Scale effects (log)",
    "shape": "Shape of the cdf",
    "nest": "Nests",
    "sd": "Standard deviations",
    "corr": "Correlations",
}
MOST_INTERCEPTS = 30
# A longer block of a summary shows only the first rows of each term.
_MOST_ROWS = 300
_ROWS_OF_A_WIDE_TERM = 10
# A joint test of more slopes than this would cost more than the fit.
_MOST_TESTED = 1000
# What `call` names in place of a vector that was passed.
_VECTORS = (
    "freq_weights",
    "sampling_weights",
    "offset",
    "groups",
    "strata",
    "fpc",
    "replicates",
    "weights",
)


def parameter_blocks(
    parameters: Sequence[Parameter], table: pd.DataFrame, effects: Iterable[str] = HEADINGS
) -> list[tuple[str, pd.DataFrame]]:
    """Divide a table with a row for each parameter by effect, and shorten the long blocks."""
    blocks, of_row = [], np.array([parameter.effect for parameter in parameters])
    for effect in effects:
        heading, at = HEADINGS[effect], np.flatnonzero(of_row == effect)
        part, rest = table.iloc[at], f"of {len(at):,}; see summary_frame()"
        if effect == "intercept" and len(at) > MOST_INTERCEPTS:
            heading, part = f"{heading} (the first and last 3 {rest})", part.iloc[np.r_[:3, -3:0]]
        elif len(at) > _MOST_ROWS:
            terms = np.array([":".join(parameters[position].term) for position in at.tolist()])
            nonzero = part["estimate"].to_numpy() != 0
            if not nonzero.all():
                part, terms = part[nonzero], terms[nonzero]
                rest = f"of the {len(part):,} that are not 0, out {rest}"
            if len(part) > _MOST_ROWS:
                part = part.groupby(terms).head(_ROWS_OF_A_WIDE_TERM).head(_MOST_ROWS)
            heading = f"{heading} ({len(part):,} {rest})"
        blocks.append((heading, part))
    return blocks


def row_facts(fit: BaseFit) -> list[list[str]]:
    """Say how many rows were used and dropped."""
    provenance = fit.sample.provenance
    text = f"{fit.sample.totals.n_rows:,} used, {provenance.n_missing:,} dropped for missing values"
    if provenance.n_zero_weight:
        text += f", {provenance.n_zero_weight:,} for zero weight"
    weights = {
        "frequency": f"; {fit.sample.nobs:,.10g} observations",
        "sampling": "; sampling weights",
    }
    return [[fit.specification.unit, text + weights.get(str(provenance.weighting), "")]]


def node_facts(fit: BaseFit, node: str | None) -> list[list[str]]:
    """Say which categories each of a node's inner children holds."""
    labels = child_labels(fit.specification, node, fit.components[node].equations)
    inner = [f"{child} = {words}" for child, words in labels.items() if words != str(child)]
    return [["Members", "; ".join(inner)]] if inner else []


def _null_test(fit: BaseFit) -> list[list[str]]:
    results = fit.results()
    if not results.df_model or wald.withheld(fit).any():
        return []
    if not likelihood_obstacle(fit):
        kind, test = "LR", wald.JointTest(results.llr, results.df_model)
    elif results.df_model <= _MOST_TESTED:
        kind, test = "Wald", wald.null_test(fit)
    else:
        return []
    if np.isnan(test.statistic) or not test.df:
        return []
    return [[f"{kind} test vs null", f"{test}, p-value {pvalue_text(test.pvalue)}"]]


def describe_errors(fit: BaseFit) -> str:
    """Say where the standard errors come from."""
    if wald.withheld(fit).all():
        return "none: under this penalty they would not be valid"
    return fit.options.variance.describe(fit.estimate, fit.covariance)


def _fit_facts(fit: BaseFit) -> list[list[str]]:
    estimate, results = fit.estimate, fit.results()
    facts = [
        [
            "Log-likelihood",
            f"{results.llf:.6f} with {len(estimate.params):,} parameters"
            f" (null {results.llnull:.6f})",
        ]
    ]
    if has_criteria(fit):
        facts.append(
            [
                "Criteria",
                f"AIC {results.aic:.3f}, BIC {results.bic:.3f},"
                f" pseudo R-squared {abs(results.prsquared):.4f}",
            ]
        )
    status = "no: separated" if results.diverging else "no"
    if results.converged:
        status = f"yes, in {estimate.iterations} iterations"
    return [
        *facts,
        *_null_test(fit),
        ["Standard errors", describe_errors(fit)],
        ["Converged", status],
    ]


def summary(fit: BaseFit, alpha: float = 0.05, title: str | None = None) -> Report:
    """Describe the model, the fit and the estimates.

    Parameters
    ----------
    alpha : float
        One minus the coverage of the intervals.
    title : str, optional

    Returns
    -------
    Report
        It prints as text, displays as HTML, and has `as_latex()`, `as_csv()` and `tables`.
    """
    name = fit.specification.response.name
    facts = [["Response", name], *fit.facts(), *row_facts(fit), *_fit_facts(fit)]
    notes = [[finding.text] for finding in fit.findings()]
    if fit.search_path is not None and "note" in fit.search_path.attrs:
        notes.append([fit.search_path.attrs["note"]])
    sections = [Section("facts", facts), *fit.sections(alpha), Section("notes", notes, "Notes")]
    return Report(title or f"Categorical regression of {name}", sections)


def summary2(fit: BaseFit, alpha: float = 0.05, title: str | None = None) -> Report:
    """Return `summary`, with its `tables` as two DataFrames: the facts and the estimates."""
    report = summary(fit, alpha, title)
    estimates = summary_frame(fit, alpha)
    titles = column_titles(alpha, "Coef.", "df" in estimates) | {"se": "Std.Err."}
    estimates = estimates.rename(columns=titles)
    report.tables = [EscapedFrame(report.sections[0].rows), EscapedFrame(estimates)]
    return report


def call(fit: BaseFit) -> str:
    """Return the call that gives this fit, on a DataFrame named `data`."""
    specification, gatherer = fit.specification, fit.specification.gatherer
    arguments, data = specification.arguments(), "data"
    if gatherer.categories is not None:
        arguments["categories"] = [
            c.item() if isinstance(c, np.generic) else c for c in gatherer.categories
        ]
    if gatherer.weights:
        arguments["freq_weights" if gatherer.weighting == "frequency" else "sampling_weights"] = (
            gatherer.weights
        )
    defaults = FitOptions.read({}, fit.sample.provenance).keywords()
    arguments |= {
        name: value
        for name, value in fit.options.keywords().items()
        if name not in ("method", "maxiter", "tol") and value != defaults.get(name)
    }
    if fit.options.variance.clustered:
        arguments["cov_kwds"] = fit.options.variance.cov_kwds(gatherer)
    # A search drops the rows that any candidate lacks, which this formula alone might keep.
    unused = [
        name
        for name in specification.encoder.all_variables()
        if name not in specification.variables.values()
    ]
    if unused and fit.sample.provenance.n_missing:
        data = specification.complete_data(unused)
    text = ", ".join(
        [
            repr(arguments.pop("formula")),
            data,
            *(f"{name}={value!r}" for name, value in arguments.items()),
        ]
    )
    for vector in _VECTORS:
        text = text.replace(f"'({vector})'", vector)
    return f"{specification.verb}({text})"
