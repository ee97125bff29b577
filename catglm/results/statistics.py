"""Statistics that describe a whole fit."""

from __future__ import annotations

import math
from typing import Any

from catglm.inference.diagnostics import goodness
from catglm.inference.hypotheses import wald
from catglm.inference.hypotheses.likelihood_ratio import lr_test
from catglm.inference.protocol import fit_of, has_criteria, require_likelihood
from catglm.results.fit import BaseFit


class FitStatistics:
    """The part of `CatGLMResults` that follows from the log-likelihood and the sizes."""

    _fit: BaseFit

    @property
    def llf(self) -> float:
        """The log-likelihood, without any penalty."""
        return self._fit.estimate.loglike

    @property
    def llnull(self) -> float:
        """The log-likelihood of the model with intercepts and any offset only."""
        return self._fit.null_loglike

    @property
    def nobs(self) -> float:
        """The sum of the frequency weights, or else the number of rows."""
        return self._fit.sample.nobs

    @property
    def effective_df(self) -> float:
        """The number of parameters, or what a penalty leaves of it."""
        return self._fit.effective_df

    @property
    def df_model(self) -> float:
        """The number of parameters besides the intercepts, or what a penalty leaves of it."""
        parameters, in_null = self._fit.specification.parameters, self._fit.null_effects
        return self.effective_df - sum(parameter.effect in in_null for parameter in parameters)

    @property
    def df_resid(self) -> float:
        """`nobs` less `effective_df`."""
        return self.nobs - self.effective_df

    def _maximum(self, what: str) -> float:
        if not has_criteria(self._fit):
            instead = "wald_test() or anova(), or compare(..., criterion='cv')"
            require_likelihood(self._fit, what, instead)
        return self.llf

    @property
    def llr(self) -> float:
        """The likelihood ratio statistic against the null model."""
        return max(2 * (self._maximum("The likelihood ratio") - self.llnull), 0.0)

    @property
    def llr_pvalue(self) -> float:
        """The p-value of `llr`. It is refused for clustered rows."""
        require_likelihood(self._fit, "A likelihood ratio test", "wald_test() or anova()")
        return wald.chi2_pvalue(self.llr, self.df_model)

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R-squared."""
        return 1 - self.llf / self.llnull

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * len(self._fit.estimate.params) - 2 * self._maximum("AIC")

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with `nobs` as the sample size."""
        return math.log(self.nobs) * len(self._fit.estimate.params) - 2 * self._maximum("BIC")

    @property
    def deviance(self) -> float:
        """The deviance, over the rows of grouped counts or else the distinct covariate patterns."""
        return goodness.saturated_comparison(self._fit)[0]

    @property
    def pearson_chi2(self) -> float:
        """Pearson's statistic, over the same cells as `deviance`."""
        return goodness.saturated_comparison(self._fit)[1]

    def compare_lr_test(self, restricted: Any) -> tuple[float, float, int]:
        """Return the statistic, p-value and df of `lr_test` against a smaller fit."""
        test = lr_test(restricted, self)
        if len(fit_of(restricted).estimate.params) > len(self._fit.estimate.params):
            raise ValueError("Call compare_lr_test on the larger fit, and pass it the smaller.")
        return test.statistic, test.pvalue, test.df
