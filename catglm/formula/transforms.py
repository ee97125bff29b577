"""center() and standardize() at vector speed; patsy's own standardize loops over rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from patsy import stateful_transform


class Standardize:
    """Subtract the training mean and divide by the training standard deviation."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Any = 0.0
        self.squares: Any = 0.0

    def memorize_chunk(self, x: Any, *args: Any, **kwargs: Any) -> None:
        x = np.asarray(x, float)
        mean, count = x.mean(axis=0), self.count + len(x)
        shift = mean - self.mean
        self.squares += ((x - mean) ** 2).sum(axis=0) + shift**2 * self.count * len(x) / count
        self.mean = self.mean + shift * (len(x) / count)
        self.count = count

    def memorize_finish(self) -> None:
        pass

    def transform(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> Any:
        x = x - self.mean if center else x
        return x / np.sqrt(self.squares / (self.count - ddof)) if rescale else x


class Center(Standardize):
    """Subtract the training mean."""

    def transform(self, x: Any) -> Any:  # type: ignore[override]
        return x - self.mean


TRANSFORMS = {
    "center": stateful_transform(Center),
    "standardize": stateful_transform(Standardize),
    "scale": stateful_transform(Standardize),
}
