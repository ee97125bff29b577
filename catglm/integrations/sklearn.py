"""A scikit-learn classifier."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.data.columns import match_labels
from catglm.kinds import CatGLM
from catglm.messages import AliasingWarning, import_extra, listing

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402


class CatGLMClassifier(ClassifierMixin, BaseEstimator):
    """A (ratio, cdf, design) model as a scikit-learn classifier.

    Parameters
    ----------
    ratio, cdf, design, thresholds, penalty
        As for `catglm`. The default is the multinomial logit.
    categories : list, optional
        The classes in order. An ordinal ratio on text needs it, unless `y` is an ordered
        Categorical. Classes that a training fold lacks are left out.
    local : list of str or int, optional
        The names or positions of columns that have local effects, whatever the `design`.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted as scikit-learn expects; the columns of `predict_proba`.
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
    ) -> None:
        self.ratio = ratio
        self.cdf = cdf
        self.design = design
        self.categories = categories
        self.local = local
        self.thresholds = thresholds
        self.penalty = penalty

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. `sample_weight` is taken as frequency weights."""
        dtype = getattr(y, "dtype", None)
        order = self.categories
        if order is None and getattr(dtype, "ordered", False):
            order = y.dtype.categories
        X, y = validate_data(self, X, y, dtype=float)
        check_classification_targets(y)
        weights = (
            None
            if sample_weight is None
            else check_array(sample_weight, ensure_2d=False, dtype=float)
        )
        self.classes_ = np.unique(y)
        if weights is not None and not weights.any():
            raise ValueError("Every sample weight is zero, so there is nothing to fit.")
        if weights is not None and weights.shape != y.shape:
            raise ValueError(f"sample_weight has shape {weights.shape}, but y has {y.shape}.")
        if len(np.unique(y if weights is None else y[weights != 0])) < 2:
            raise ValueError("A classifier needs two or more classes, but y has one class.")
        if order is not None:
            order = self._seen(order)
        options = {name: getattr(self, name) for name in ("ratio", "cdf", "design", "thresholds")}
        if hasattr(self, "feature_names_in_"):
            X = pd.DataFrame(X, columns=self.feature_names_in_, copy=False)
        model = CatGLM(
            pd.Series(y, name="(class)"),
            X,
            categories=order,
            local=() if self.local is None else self.local,
            freq_weights=weights,
            **options,
        )
        with warnings.catch_warnings():
            # One-hot encoders give aliased columns as a matter of course.
            warnings.simplefilter("ignore", AliasingWarning)
            self.result_ = model.fit(penalty=self.penalty)
        self.result_.remove_data()
        return self

    def _seen(self, order: Any) -> list[Any]:
        """Leave out the categories that this training set lacks."""
        found = match_labels(order, self.classes_.tolist())
        if (found < 0).all():
            raise ValueError(
                f"y holds {listing(self.classes_)}, none of which is in categories. If a "
                "scikit-learn tool has recoded y, give it y as whole numbers in the right order."
            )
        return [label for label, position in zip(order, found) if position >= 0]

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each of `classes_`."""
        check_is_fitted(self)
        fitted = self.result_.predict(validate_data(self, X, dtype=float, reset=False))
        probabilities = np.zeros((len(fitted), len(self.classes_)))
        probabilities[:, match_labels(fitted.columns, self.classes_.tolist())] = fitted.to_numpy()
        return probabilities

    def predict(self, X: Any) -> Array:
        """Return the most probable class."""
        probabilities = self.predict_proba(X)
        if np.isnan(probabilities).any():
            raise ValueError(
                "The cumulative curves cross at some of these rows, so they have no class. Use"
                " design='global', or another ratio."
            )
        return self.classes_[probabilities.argmax(axis=1)]
