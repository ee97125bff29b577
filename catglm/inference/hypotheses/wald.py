"""Standard errors, Wald intervals and Wald tests, from the covariance that the user chose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import patsy
from scipy import special
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from catglm.core import Array
from catglm.inference.protocol import Fit
from catglm.inference.variance.sandwich import square_root
from catglm.inference.variance.uncertainty import Uncertainty


def critical_value(alpha: float, df: Any = np.inf) -> Any:
    """Return the quantile of t for a two-sided interval. `df` is a number or an array."""
    if not 0 < alpha < 1:
        raise ValueError(
            f"alpha must lie between 0 and 1 (0.05 gives 95% intervals), not {alpha!r}."
        )
    return np.where(np.isinf(df), -special.ndtri(alpha / 2), -special.stdtrit(df, alpha / 2))[()]


def t_pvalue(statistic: Any, df: Any = np.inf) -> Any:
    """Return the two-sided p-value of t, which is normal on infinite df."""
    return 2 * special.stdtr(df, -np.abs(statistic))


def withheld(fit: Fit) -> Array:
    """Mark the parameters whose penalty leaves them no valid error."""
    return np.concatenate(
        [
            np.full(len(part.estimate.params), not getattr(part.options.penalty, "has_errors", 1))
            for part in fit.components.values()
        ]
    )


def without_errors(fit: Fit) -> Array:
    """Mark the parameters that leave no standard error to any combination that holds them."""
    return fit.estimate.diverging | fit.estimate.at_limit | withheld(fit)


def estimate_table(
    estimates: Array, errors: Array, index: Any, alpha: float = 0.05, df: Any = np.inf
) -> pd.DataFrame:
    """Tabulate estimates with their ratios to the errors, p-values and Wald intervals.

    A last column holds `df`, a number or an array, if any is finite. NaN there removes the error.
    """
    errors = np.where(np.isnan(df), np.nan, errors)
    with np.errstate(all="ignore"):
        z = estimates / errors
        margin = critical_value(alpha, df) * errors
    columns = (estimates, errors, z, t_pvalue(z, df), estimates - margin, estimates + margin)
    table = pd.DataFrame(
        np.column_stack(columns), index, ["estimate", "se", "z", "pvalue", "lower", "upper"]
    )
    return table.assign(df=df) if np.isfinite(df).any() else table


def _uncertainty(fit: Fit) -> Uncertainty:
    found: Any = fit.covariance
    return found if isinstance(found, Uncertainty) else Uncertainty(found, found.df)


def combination_df(fit: Fit, combinations: Array) -> Array:
    """Return the df of linear combinations (m, k); NaN where the variance gives no error."""
    return np.where(
        combinations[:, withheld(fit)].any(axis=1), np.nan, _uncertainty(fit).df_of(combinations)
    )


def combination_root(fit: Fit, combinations: Array, cov_p: Any = None) -> Array:
    """Return a square root of the covariance of linear combinations; NaN where it has none."""
    if cov_p is not None:
        return combinations @ square_root(np.asarray(cov_p, float))
    lacking = combinations[:, without_errors(fit)].any(axis=1)
    if lacking.all():
        return np.full((len(combinations), 1), np.nan)
    root = fit.covariance.project(combinations)
    root = root if root.size else np.zeros((len(combinations), 1))
    if np.isfinite(fit.covariance.df):
        lacking |= np.isnan(_uncertainty(fit).df_of(combinations))
    root[lacking] = np.nan
    return root


def combination_errors(fit: Fit, combinations: Array) -> tuple[Array, Array]:
    """Return the standard errors and the df of linear combinations (m, k); NaN for none."""
    errors = np.linalg.norm(combination_root(fit, combinations), axis=1)
    return errors, combination_df(fit, combinations)


def quadratic_form(values: Array, root: Array) -> tuple[float, int]:
    """Return values' (root root')^- values, and the rank of that covariance."""
    if np.isnan(root).any():
        return np.nan, len(values)
    scale = np.maximum(np.linalg.norm(root, axis=1), 1e-300)
    vectors, singular, _ = np.linalg.svd(root / scale[:, None], full_matrices=False)
    kept = singular > 1e-10
    return float((((values / scale) @ vectors[:, kept] / singular[kept]) ** 2).sum()), int(
        kept.sum()
    )


def chi2_pvalue(statistic: float, df: float) -> float:
    """Return the upper tail of the chi-squared distribution; NaN without degrees of freedom."""
    return float(special.chdtrc(df, max(statistic, 0.0))) if df > 0 else np.nan


def _hotelling(statistic: float, df: float, clusters: float) -> tuple[float, float]:
    """Return the F statistic, and its second df, for a covariance estimated on `clusters` df."""
    return statistic * (clusters - df + 1) / (clusters * df), clusters - df + 1


def joint_pvalue(fit: Fit, statistic: float, df: float) -> float:
    """Return the p-value of a Wald or score statistic.

    With clusters, a joint test on chi-squared rejects far too often, since it inverts a noisy
    covariance. Hotelling's distribution allows for that.
    """
    if not is_hotelling(fit, df):
        return chi2_pvalue(statistic, df)
    ratio, second = _hotelling(statistic, df, fit.covariance.df)
    return float(special.fdtrc(df, second, ratio))


def is_hotelling(fit: Fit, df: float) -> bool:
    """Tell whether a test of `df` hypotheses refers to Hotelling's distribution."""
    return bool(df > 1 and np.isfinite(fit.covariance.df))


def selector(fit: Fit, positions: Sequence[int]) -> Array:
    """Return the rows of the identity that pick out these parameters."""
    rows = np.zeros((len(positions), len(fit.estimate.params)))
    rows[np.arange(len(positions)), positions] = 1.0
    return rows


def _constraint(fit: Fit, hypothesis: Any) -> tuple[Array, Array]:
    # Straight to patsy: statsmodels' own route changes with its choice of formula engine.
    try:
        constraint = patsy.DesignInfo(fit.specification.names).linear_constraint(hypothesis)
    except patsy.PatsyError as error:
        error.message += f". The parameters are named {', '.join(fit.specification.names[:30])}"
        raise
    return constraint.coefs, constraint.constants[:, 0]


def t_test(
    fit: Fit, r_matrix: Any, cov_p: Any = None, use_t: bool | None = None
) -> ContrastResults:
    """Test each of some linear hypotheses.

    Parameters
    ----------
    r_matrix : str, array or tuple
        Hypotheses such as ``"x[mild] = x[severe], z = 0"``, a matrix R, or (R, q).
    cov_p : array, optional
        A covariance to use in place of the fit's.
    use_t : bool, optional
        Refer to Student's t instead of the normal distribution.

    Returns
    -------
    statsmodels.stats.contrast.ContrastResults
    """
    combinations, constants = _constraint(fit, r_matrix)
    effect = combinations @ fit.estimate.params
    errors = np.linalg.norm(combination_root(fit, combinations, cov_p), axis=1)
    statistic = estimate_table(effect - constants, errors, None)["z"].to_numpy()
    df = _residual_df(fit)
    if use_t:
        return ContrastResults(effect=effect, t=statistic, sd=errors, df_denom=df)
    return ContrastResults(
        effect=effect, statistic=statistic, sd=errors, df_denom=df, distribution="norm"
    )


def _residual_df(fit: Fit) -> float:
    return fit.sample.nobs - len(fit.estimate.params)


def wald_test(
    fit: Fit,
    r_matrix: Any,
    cov_p: Any = None,
    invcov: Any = None,
    use_f: bool | None = None,
    df_constraints: int | None = None,
    scalar: bool = True,
) -> ContrastResults:
    """Test some linear hypotheses jointly.

    Parameters
    ----------
    r_matrix, cov_p
        As for `t_test`.
    invcov : array, optional
        The inverse covariance of the combinations, in place of the fit's.
    use_f : bool, optional
        Refer to the F distribution instead of chi-squared.
    df_constraints : int, optional
        Degrees of freedom, in place of the rank of the hypotheses.
    scalar : bool
        Accepted as in statsmodels. The statistic is always a number.

    Returns
    -------
    statsmodels.stats.contrast.ContrastResults
        The statistic is NaN if the hypotheses involve a diverging parameter. With clusters, the
        p-value of a joint test is Hotelling's.
    """
    combinations, constants = _constraint(fit, r_matrix)
    values = combinations @ fit.estimate.params - constants
    if invcov is None:
        statistic, df = quadratic_form(values, combination_root(fit, combinations, cov_p))
        if (
            cov_p is None
            and fit.options.variance.clustered
            and df < np.linalg.matrix_rank(combinations)
        ):
            raise ValueError(
                f"There are too few clusters to test {len(values)} hypotheses jointly. Test at most"
                f" {df}."
            )
    else:
        statistic = float(values @ np.asarray(invcov) @ values)
        df = len(values)
    df = df_constraints or df
    own = cov_p is None and invcov is None
    if use_f:
        ratio, second = statistic / df, _residual_df(fit)
        if own and np.isfinite(fit.covariance.df):
            ratio, second = _hotelling(statistic, df, fit.covariance.df)
        return ContrastResults(F=ratio, df_denom=second, df_num=df)
    result = ContrastResults(
        chi2=statistic, df_denom=df, statistic=statistic, distribution="chi2", distargs=(df,)
    )
    if own and is_hotelling(fit, df):
        result.distribution = "hotelling"
        result.pvalue = np.float64(joint_pvalue(fit, statistic, df))
    return result


def wald_test_terms(
    fit: Fit,
    skip_single: bool = False,
    extra_constraints: Sequence[tuple[str, Any]] | None = None,
    combine_terms: Sequence[str] | None = None,
    scalar: bool = True,
) -> WaldTestResults:
    """Test that all of each term's coefficients are 0. `anova` respects marginality; this does not.

    Parameters
    ----------
    skip_single : bool
        Leave out terms with one coefficient.
    extra_constraints : list of (name, hypothesis), optional
        More rows for the table.
    combine_terms : list of str, optional
        For each string, one test of all the terms whose names contain it.
    scalar : bool
        Accepted as in statsmodels.

    Returns
    -------
    statsmodels.stats.contrast.WaldTestResults
    """
    terms: dict[str, list[int]] = {}
    for position, parameter in enumerate(fit.specification.parameters):
        if parameter.term:
            terms.setdefault(parameter.model_term.label, []).append(position)
    groups = [(label, at) for label, at in terms.items() if len(at) > 1 or not skip_single]
    groups += [
        (text, [i for label, at in terms.items() if text in label for i in at])
        for text in combine_terms or ()
    ]
    hypotheses = [*((label, selector(fit, at)) for label, at in groups), *(extra_constraints or ())]
    tests = [wald_test(fit, hypothesis) for _, hypothesis in hypotheses]
    table = pd.DataFrame(
        [(test.statistic, float(test.pvalue), test.df_denom) for test in tests],
        [label for label, _ in hypotheses],
        ["statistic", "pvalue", "df_constraint"],
    )
    return WaldTestResults(None, "chi2", None, table=table)
