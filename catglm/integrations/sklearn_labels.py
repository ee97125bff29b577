"""The classes of a classifier and their order, which scikit-learn's tools do not keep."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from catglm.core import Array
from catglm.data.columns import match_labels
from catglm.messages import listing


class Labels(NamedTuple):
    """The sorted `classes` of y, the label that each stands for, and those labels in order."""

    classes: Array
    meanings: list[Any]
    order: list[Any] | None


def read_labels(given: Any, y: Array, categories: Any, ordinal: bool) -> Labels:
    """Settle what the values of `y` mean. `given` is y as the caller passed it."""
    classes = np.unique(y)
    meanings = classes.tolist()
    if categories is None:
        order = _own_order(given, meanings, ordinal)
    else:
        order = np.asarray(categories, object).ravel().tolist()
        if (match_labels(meanings, order) < 0).any():
            meanings = _decoded(given, classes, order)
    if order is not None:
        order = [label for label, at in zip(order, match_labels(order, meanings)) if at >= 0]
    return Labels(classes, meanings, order)


def _own_order(given: Any, classes: list[Any], ordinal: bool) -> list[Any] | None:
    """Return the order of an ordered Categorical, if it would survive being recoded."""
    dtype = getattr(given, "dtype", None)
    if not (isinstance(dtype, pd.CategoricalDtype) and dtype.ordered):
        return None
    order = dtype.categories[dtype.categories.isin(classes)].tolist()
    if ordinal and order != classes:
        raise ValueError(
            f"y has the order {listing(order)}, but several scikit-learn tools recode labels in"
            " sorted order before a classifier sees them. Pass"
            " categories=list(y.cat.categories), which lets it undo that."
        )
    return order


def _decoded(given: Any, classes: Array, categories: list[Any]) -> list[Any]:
    """Undo scikit-learn's recoding, which numbers the sorted labels from 0."""
    # Its codes are a plain array of this type; y.cat.codes, which follow the order, are not.
    recoded = isinstance(given, np.ndarray) and given.dtype == np.intp
    if not (recoded and classes[0] >= 0 and classes[-1] < len(categories)):
        raise ValueError(
            f"y holds {listing(classes)}, but categories are {listing(categories)}. Give y as those"
            " labels, or as whole numbers in the right order and without categories."
        )
    if classes[-1] < len(categories) - 1:
        raise ValueError(
            f"scikit-learn has recoded y as {listing(classes)}, and these rows lack some of the"
            f" categories {listing(categories)}, so the codes cannot be told apart. List only the"
            " categories that occur, and stratify the folds."
        )
    return [sorted(categories)[code] for code in classes]
