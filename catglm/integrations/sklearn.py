"""A scikit-learn classifier."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.core.distributions.cdfs import Logistic
from catglm.core.distributions.ratios import resolve_ratio
from catglm.core.penalties.layout import centered
from catglm.core.penalties.shrinkage import FORMS
from catglm.core.predictor.columns import Columns
from catglm.core.rows import Rows
from catglm.data.columns import match_labels
from catglm.formula.new_data import with_unseen
from catglm.inference.protocol import fit_of
from catglm.integrations.sklearn_coefficients import equations, shortest, symmetric
from catglm.integrations.sklearn_labels import Labels, read_labels
from catglm.kinds import CatGLM
from catglm.messages import (
    AliasingWarning,
    CrossingWarning,
    as_list,
    check_choice,
    import_extra,
    warn,
)
from catglm.models.single.fit import SingleFit
from catglm.models.single.specification import SingleSpecification

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils import Tags, check_consistent_length  # noqa: E402
from sklearn.utils.class_weight import compute_class_weight  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import (  # noqa: E402
    check_array,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

_MISSING = "X has missing values (NaN). Impute them, or drop those rows."
_CROSSING = (
    "The cumulative curves cross at some of these rows, so they have no probabilities. Use"
    " design='global', or another ratio."
)


class CatGLMClassifier(ClassifierMixin, BaseEstimator):
    """A (ratio, cdf, design) model as a scikit-learn classifier.

    X is an array, a sparse matrix or a DataFrame, whose text and categorical columns get an
    indicator for every level.

    Parameters
    ----------
    ratio, cdf, design, thresholds
        As for `catglm`. The default is the multinomial logit.
    categories : list, optional
        The classes in order. An ordinal ratio needs it, unless `y` is numbers, or an ordered
        Categorical whose order is the sorted one. Classes that a training fold lacks are left out.
    local : list of str or int, optional
        The names or positions of columns that have local effects, whatever the `design`.
    penalty, alpha, l1_ratio, standardize, alpha_rule
        As for `catglm`. There is no penalty by default. Without `alpha`, cross-validation
        chooses it.
    folds : int
    unpenalized : list of str or int, optional
        The names or positions of columns that the penalty spares.
    class_weight : dict or "balanced", optional
        As for `LogisticRegression`.
    unseen : {"error", "average"}
        What a level that the fit never saw gives: an error, or the mean of the levels' effects.
    max_iter : int
    random_state : int
        The seed of the folds.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted as scikit-learn expects; the columns of `predict_proba`.
    coef_, intercept_ : ndarray
        For two classes or the multinomial logit, as in `LogisticRegression`. Otherwise there is an
        intercept for each equation, and a row of slopes for each, or one row if all are global.
        They are those of -eta, so a positive slope favors the later categories.
    coef_names_ : ndarray of str
        The columns of `coef_`: those of X, with one for each level of a factor.
    alpha_ : float or None
        The alpha that was given or chosen.
    n_iter_ : int
    result_ : CatGLMResults
        The fit, without its rows. Unnamed columns are called x1, x2, ...
    """

    def __init__(
        self,
        ratio: str = "reference",
        cdf: Any = "logistic",
        design: str | None = None,
        *,
        categories: Any = None,
        local: Any = None,
        thresholds: str = "flexible",
        penalty: str | None = None,
        alpha: float | None = None,
        l1_ratio: float | None = None,
        standardize: bool = True,
        unpenalized: Any = None,
        folds: int = 5,
        alpha_rule: str = "min",
        class_weight: Any = None,
        unseen: str = "error",
        max_iter: int = 200,
        random_state: Any = 0,
    ) -> None:
        self.ratio = ratio
        self.cdf = cdf
        self.design = design
        self.categories = categories
        self.local = local
        self.thresholds = thresholds
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.standardize = standardize
        self.unpenalized = unpenalized
        self.folds = folds
        self.alpha_rule = alpha_rule
        self.class_weight = class_weight
        self.unseen = unseen
        self.max_iter = max_iter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        # Slopes that all classes share cannot tell apart classes that have no order.
        tags.classifier_tags.poor_score = self.ratio != "reference" or self.design == "global"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. `sample_weight` is taken as frequency weights."""
        check_choice("unseen", self.unseen, ("error", "average"))
        X = self._checked(X, reset=True)
        values = check_array(
            column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y"
        )
        check_consistent_length(X, values)
        check_classification_targets(values)
        labels = read_labels(y, values, self.categories, resolve_ratio(self.ratio).ordinal)
        codes = np.searchsorted(labels.classes, values)
        model = self._model(X, labels, codes, self._weights(labels, codes, sample_weight))
        with warnings.catch_warnings():
            # One-hot columns are aliased as a matter of course.
            warnings.simplefilter("ignore", AliasingWarning)
            result = model.fit(**self._fit_options(model.declared))
        fit = fit_of(result)
        rows = _in_order(fit.specification).encode(fit.sample)
        spread = centered(rows.x, rows.weighted(np.ones(len(rows))) / rows.counts().sum())[2]
        self._describe(fit, shortest(fit, equations(fit), rows.x), labels.meanings, spread)
        result.remove_data()
        self.result_, self.classes_ = result, labels.classes
        self.alpha_, self.n_iter_ = result.alpha, max(result.mle_retvals["iterations"], 1)
        return self

    def _checked(self, X: Any, reset: bool) -> Any:
        """Return X as numbers, or as a DataFrame if it has names, factors or sparse columns."""
        X = X.to_pandas() if hasattr(X, "to_pandas") else X
        if not isinstance(X, pd.DataFrame) or not any(map(_is_special, set(X.dtypes))):
            X = validate_data(self, X, dtype=float, accept_sparse="csc", reset=reset)
            named = reset and hasattr(self, "feature_names_in_")
            return pd.DataFrame(X, columns=self.feature_names_in_, copy=False) if named else X
        validate_data(self, X, skip_check_array=True, reset=reset)
        if not hasattr(self, "feature_names_in_"):
            X = X.set_axis([f"x{i + 1}" for i in range(X.shape[1])], axis=1)
        flags = X.select_dtypes(["bool", "boolean"]).columns
        return X.astype(dict.fromkeys(flags, float)).reset_index(drop=True)

    def _weights(self, labels: Labels, codes: Array, sample_weight: Any) -> Array | None:
        """Multiply the weights of the rows by those of their classes."""
        weights = None
        if sample_weight is not None:
            weights = check_array(sample_weight, ensure_2d=False, dtype=float)
            if weights.shape != codes.shape:
                raise ValueError(
                    f"sample_weight has shape {weights.shape}, but y has {codes.shape}."
                )
            if not weights.any():
                raise ValueError("Every sample weight is zero, so there is nothing to fit.")
        totals = np.bincount(codes, weights)
        if np.count_nonzero(totals) < 2:
            raise ValueError("A classifier needs two or more classes, but y has one class.")
        if self.class_weight is None:
            return weights
        if self.class_weight == "balanced":
            by_class = totals[totals > 0].mean() / np.where(totals > 0, totals, np.inf)
        else:
            meanings = np.array(labels.meanings)
            by_class = compute_class_weight(self.class_weight, classes=meanings, y=meanings)
        return by_class[codes] * (1.0 if weights is None else weights)

    def _model(self, X: Any, labels: Labels, codes: Array, weights: Array | None) -> CatGLM:
        """Read the model, with its columns in the order of X and an indicator for every level."""
        # A class's weight stands for no more observations, so it must not shrink the errors.
        weighting = "freq_weights" if self.class_weight is None else "sampling_weights"
        model = CatGLM(
            pd.Series(np.array(labels.meanings)[codes], name="(class)"),
            X,
            categories=labels.order,
            local=() if self.local is None else self.local,
            **{name: getattr(self, name) for name in ("ratio", "cdf", "design", "thresholds")},
            **{weighting: weights},
        )
        if model.sample.provenance.n_missing:
            raise ValueError(_MISSING)
        specification, encoder = model.declared, model.declared.encoder
        first = {column.term[0]: column for column in specification.regressors}
        columns = [
            column
            for name in specification.array_columns or ()
            for column in (
                [first[name]] if encoder.factors[name].width else encoder.indicators(first[name])
            )
        ]
        return CatGLM.pending_on(replace(specification, regressors=tuple(columns)), model.sample)

    def _fit_options(self, specification: SingleSpecification) -> dict[str, Any]:
        names = dict(enumerate(specification.array_columns or ()))
        spared = () if self.unpenalized is None else as_list(self.unpenalized)
        options = ("penalty", "alpha", "standardize", "alpha_rule")
        if self.penalty is None and self.alpha:
            warn("alpha has no effect without a penalty, such as penalty='lasso'.", UserWarning)
        # A grid may pair every penalty with every l1_ratio.
        mixable = self.penalty in FORMS and FORMS[self.penalty].mixable
        return {name: getattr(self, name) for name in options} | {
            "l1_ratio": self.l1_ratio if mixable else None,
            "unpenalized": [names.get(column, column) for column in spared],
            "cv": self.folds,
            "seed": self.random_state,
            "maxiter": self.max_iter,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(CatGLMClassifier().get_params() | state)
        if "result_" in state and "coef_" not in state:  # A pickle from 0.1.0 has only its fit.
            fit = fit_of(self.result_)
            self._describe(fit, equations(fit), self.classes_.tolist())

    def _describe(
        self, fit: SingleFit, table: Array, labels: list[Any], spread: Array | None = None
    ) -> None:
        """Keep the `equations`, and restate them as `coef_` and `intercept_`."""
        self._table, self._places = table, match_labels(fit.equations, labels)
        likelihood = fit.likelihood
        logit = isinstance(likelihood.cdf, Logistic) and not likelihood.ratio.ordinal
        self._by_class = logit and 2 < len(self._places) == len(labels)
        if self._by_class:
            table = symmetric(table, fit.options.penalty, spread)
            table = table[:, np.argsort(self._places)]
        elif len(self._places) > 2 or self._places[0] < self._places[1]:
            table = -table + 0.0
        shared = likelihood.predictor.parallel and not self._by_class
        self.intercept_, self.coef_ = table[0].copy(), table[1:, : 1 if shared else None].T.copy()
        self.coef_names_ = np.array([r.name for r in fit.specification.regressors], object)

    def _encoded(self, X: Any) -> Columns:
        """Return the columns of `coef_`, (p, n)."""
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        specification = fit_of(self.result_).specification
        numeric = all(factor.width for factor in specification.encoder.factors.values())
        if numeric and not isinstance(X, pd.DataFrame):
            return X.T
        specification = _in_order(specification)
        new = specification.read(specification.open(X))
        if len(new.table) < len(X):
            raise ValueError(_MISSING)
        return specification.rows(with_unseen(new, specification.encoder, self.unseen).table).x

    def predict_log_proba(self, X: Any) -> Array:
        """Return the log probability of each of `classes_`."""
        x, fit = self._encoded(X), fit_of(self.result_)
        eta = self._table[1:].T @ x + self._table[0, :, None]
        q, n = eta.shape
        cdf, rows = fit.likelihood.cdf_at(fit.estimate.params), Rows(x, np.zeros(n, np.intp), q)
        found = np.full((n, len(self.classes_)), -np.inf)
        with np.errstate(all="ignore"):
            found[:, self._places] = fit.likelihood.ratio.log_probabilities(cdf, eta, rows).T
        if np.isnan(found).any():
            warn(_CROSSING, CrossingWarning)
        return found

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def decision_function(self, X: Any) -> Array:
        """Return a score for each class, of which the probabilities are the softmax.

        For two classes it is the log odds of the second. For the multinomial logit it is
        ``X @ coef_.T + intercept_``, and otherwise the log probabilities.
        """
        check_is_fitted(self)
        if self._by_class:
            return (self.coef_ @ self._encoded(X)).T + self.intercept_
        scores = self.predict_log_proba(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        """Return the most probable class."""
        with warnings.catch_warnings(action="ignore", category=CrossingWarning):
            scores = self.predict_log_proba(X)
        if np.isnan(scores).any():
            raise ValueError(_CROSSING)
        return self.classes_[scores.argmax(axis=1)]


def _is_special(dtype: Any) -> bool:
    """Tell whether a column would lose something by becoming plain numbers."""
    return isinstance(dtype, pd.SparseDtype) or not pd.api.types.is_numeric_dtype(dtype)


def _in_order(specification: SingleSpecification) -> SingleSpecification:
    """Return a specification whose x has every column, in the order of the regressors."""
    alike = tuple(column._replace(effect="global") for column in specification.regressors)
    return replace(specification, regressors=alike, aliased=(), absent_levels=(), relations=())
