"""The penalties that shrink slopes towards 0, as the user states them."""

from __future__ import annotations

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from catglm.messages import check_choice, check_count, listing


class Form(NamedTuple):
    """What sets one penalty apart.

    Attributes
    ----------
    l1_ratio : float
        The share that is not ridge. It is only a default if the penalty is `mixable`.
    by_term : bool
        Whether a term's coefficients go to 0 together.
    splits : bool
        Whether the mean of a column's local slopes is penalized apart from their differences.
    """

    title: str
    l1_ratio: float
    mixable: bool = False
    by_term: bool = False
    splits: bool = False


FORMS = {
    "lasso": Form("lasso", 1.0),
    "ridge": Form("ridge", 0.0),
    "elasticnet": Form("elastic net", 0.5, mixable=True),
    "group_lasso": Form("group lasso", 1.0, mixable=True, by_term=True),
    "parallel": Form("group lasso towards parallel slopes", 1.0, True, by_term=True, splits=True),
}
_TUNING = ("cv", "alpha_rule", "seed")


def _is_between(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) <= high


@dataclass(frozen=True)
class Shrinkage:
    """One of `FORMS`. The fields are options of `catglm`; without `alpha`, it needs tuning."""

    penalty: str
    alpha: float | None = None
    l1_ratio: float | None = None
    standardize: bool = True
    unpenalized: tuple[str, ...] = ()
    cv: int = 5
    alpha_rule: str = "min"
    seed: int = 0

    has_errors: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.alpha is not None and not _is_between(self.alpha, 0, np.finfo(float).max):
            raise ValueError(
                f"alpha must be one finite number, 0 or more, not {self.alpha!r}. Leave it out to"
                " cross-validate it, or pass several to penalty_path(alphas=...)."
            )
        if self.l1_ratio is not None and not _is_between(self.l1_ratio, 0, 1):
            raise ValueError(f"l1_ratio must be a number from 0 to 1, not {self.l1_ratio!r}.")
        if not self.form.mixable and self.l1_ratio not in (None, self.form.l1_ratio):
            raise ValueError(
                f"penalty={self.penalty!r} has an l1_ratio of {self.form.l1_ratio:g}, not"
                f" {self.l1_ratio}. Pass penalty='elasticnet', or l1_ratio=None."
            )
        if not all(isinstance(term, str) for term in self.unpenalized):
            raise ValueError("unpenalized takes the names of terms, such as ['age', 'arm'].")
        check_choice("standardize", self.standardize, (True, False))
        check_choice("alpha_rule", self.alpha_rule, ("min", "1se"))
        check_count("cv", self.cv, 2)
        check_count("seed", self.seed, 0)

    def __str__(self) -> str:
        words = [self.form.title, f"alpha {self.alpha:.4g}" if self.alpha else ""]
        words.append(f"l1_ratio {self.l1_share:g}" * (0 < self.l1_share < 1))
        words.append("on unstandardized columns" * (not self.standardize))
        words.append(f"sparing {listing(self.unpenalized, 6)}" * bool(self.unpenalized))
        return ", ".join(filter(None, words))

    @property
    def form(self) -> Form:
        """What sets this penalty apart."""
        return FORMS[self.penalty]

    @property
    def l1_share(self) -> float:
        """The `l1_ratio` in force."""
        return self.form.l1_ratio if self.l1_ratio is None else float(self.l1_ratio)

    def keywords(self) -> dict[str, Any]:
        stated = {
            option.name: value.item() if isinstance(value, np.generic) else value
            for option in fields(self)
            if (value := getattr(self, option.name)) != option.default
        }
        unused = () if self.alpha is None else _TUNING
        return {name: value for name, value in stated.items() if name not in unused}
