"""What a user asks for, read once from the keywords of a call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, NamedTuple

from catglm.core.distributions.cdfs import resolve_cdf
from catglm.core.distributions.ratios import resolve_ratio
from catglm.core.predictor.parts import THRESHOLDS
from catglm.messages import check_choice, listing, suggestion


class AmbiguousWeightsError(TypeError, ValueError):
    """`weights=` is an unknown keyword, and also a mistake about the data."""


@dataclass(frozen=True)
class ModelOptions:
    """The options of one (ratio, cdf, design) model, as the user gave them."""

    ratio: str | None = None
    cdf: Any = "logistic"
    design: str | None = None
    reference: Any = None
    sign: str = "plus"
    scale: str | None = None
    thresholds: str = "flexible"
    offset: Any = None

    def __post_init__(self) -> None:
        if self.ratio is not None:
            resolve_ratio(self.ratio)
        object.__setattr__(self, "cdf", resolve_cdf(self.cdf))
        if not isinstance(self.scale, str | None):
            raise ValueError("scale is a right-hand side in the data's columns, such as 'x1 + x2'.")
        check_choice("design", self.design, (None, "global", "local"))
        check_choice("sign", self.sign, ("plus", "minus"))
        check_choice("thresholds", self.thresholds, THRESHOLDS)


@dataclass(frozen=True)
class DataOptions:
    """The options that say which rows count, and how much."""

    categories: Any = None
    freq_weights: Any = None
    sampling_weights: Any = None
    missing: str = "drop"
    clusters: Mapping[str, Any] = field(default_factory=dict, metadata={"internal": True})

    def __post_init__(self) -> None:
        if self.freq_weights is not None and self.sampling_weights is not None:
            raise ValueError(
                "Pass freq_weights or sampling_weights, not both. With a weighted sample, give each"
                " sampled unit its own row."
            )

    @property
    def weighting(self) -> str | None:
        """The kind of weights, if there are any."""
        if self.freq_weights is not None:
            return "frequency"
        return None if self.sampling_weights is None else "sampling"


@cache
def option_names(kind: Any) -> tuple[str, ...]:
    """List the keywords that an options class takes."""
    return tuple(option.name for option in fields(kind) if not option.metadata)


def sort_options(options: Mapping[str, Any], *groups: Iterable[str]) -> list[dict[str, Any]]:
    """Share keywords out among groups of names, and refuse any that are left."""
    groups = tuple(map(list, groups))
    valid = [name for group in groups for name in group]
    for name in options:
        if name == "weights":
            raise AmbiguousWeightsError(
                "There are two kinds of weights, with different standard errors. Pass "
                "freq_weights if a row stands for that many identical observations, or "
                "sampling_weights if the weights are inverse probabilities of selection."
            )
        if name not in valid:
            hint = " Did you mean 'cdf'?" if name in ("link", "distr") else suggestion(name, valid)
            raise TypeError(f"Unknown option {name!r}.{hint} The options are {listing(valid, 30)}.")
    return [{name: options[name] for name in group if name in options} for group in groups]


class Request(NamedTuple):
    """A model that is yet to be read from data.

    Attributes
    ----------
    extras : dict
        The keywords that only some kinds of model take, such as `tree`.
    kinds : tuple of Model classes
        The table of kinds, from which a model with parts picks the kind of each.
    """

    formula: str
    options: ModelOptions
    extras: Mapping[str, Any]
    kinds: tuple[Any, ...]

    @property
    def kind(self) -> Any:
        """The first kind of model that suits the request."""
        return next(kind for kind in self.kinds if kind.suits(self))
