"""The variances by name, and the reading of `cov_type` and `cov_kwds`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from catglm.data.sample import Provenance
from catglm.inference.variance.estimators import Clustered, ModelBased, Sandwich, Variance
from catglm.inference.variance.replicates import Replicated
from catglm.messages import check_choice

VARIANCES: dict[str, type[Variance]] = {
    kind.name: kind for kind in (ModelBased, Sandwich, Clustered, Replicated)
}
_OWNERS = {key: kind for kind in VARIANCES.values() for key in (*kind.columns, *kind.settings)}


def _stated(cov_kwds: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(cov_kwds, Mapping | None):
        raise ValueError(f"cov_kwds is a dict, such as {{'groups': 'school'}}, not {cov_kwds!r}.")
    return {key: value for key, value in (cov_kwds or {}).items() if value is not None}


def design_columns(cov_type: str | None, cov_kwds: Mapping[str, Any] | None) -> dict[str, Any]:
    """Check `cov_kwds`, and return the columns that it gives, by the gatherer's names."""
    check_choice("cov_type", cov_type, (None, *VARIANCES))
    columns = {}
    for key, value in _stated(cov_kwds).items():
        check_choice("key of cov_kwds", key, _OWNERS)
        kind = _OWNERS[key]
        if kind.name != cov_type:
            raise ValueError(f"cov_kwds gives {key}, which would need cov_type={kind.name!r}.")
        if key in kind.columns:
            columns[kind.columns[key]] = value
    if columns and not {"groups", "replicates"} & set(columns):
        raise ValueError(
            "Strata and fpc need groups too. If each row was sampled alone, pass"
            " groups=range(len(data))."
        )
    return columns


def resolve_variance(
    cov_type: str | None, cov_kwds: Mapping[str, Any] | None, provenance: Provenance
) -> Variance:
    """Check `cov_type` against the weights and the clusters, and fill in its default."""
    check_choice("cov_type", cov_type, (None, *VARIANCES))
    kind = VARIANCES[cov_type or ("HC0" if provenance.weighting == "sampling" else "nonrobust")]
    settings = {key: value for key, value in _stated(cov_kwds).items() if key in kind.settings}
    return kind.read(settings, provenance)
