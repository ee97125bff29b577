"""The state of a single specification, and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scipy import stats

from catglm.core.distributions.cdfs import AnyCdf, ScipyCdf, resolve_cdf
from catglm.core.distributions.ratios import resolve_ratio
from catglm.data.response import Response
from catglm.formula.encoder import Part, Regressor
from catglm.models.single.specification import Relation, SingleSpecification
from catglm.saving.samples import write_response
from catglm.saving.values import State, pick


def _write_cdf(cdf: AnyCdf) -> Any:
    if not isinstance(cdf, ScipyCdf):
        return cdf.name
    frozen, family = cdf.frozen, cdf.frozen.dist.name
    if type(getattr(stats, family, None)) is not type(frozen.dist):
        raise ValueError(
            f"The fit cannot be saved, because its cdf {cdf.name} is not one of scipy.stats' own"
            " distributions."
        )
    return {"scipy": family, "args": frozen.args, "kwds": frozen.kwds}


def _read_cdf(state: str | State) -> AnyCdf:
    if isinstance(state, str):
        return resolve_cdf(state)
    family = vars(stats).get(state["scipy"])
    if not isinstance(family, stats.rv_continuous):
        raise ValueError(f"The file names {state['scipy']!r}, which is not a distribution.")
    return resolve_cdf(family(*state["args"], **state["kwds"]))


def write_specification(specification: SingleSpecification) -> State:
    """Write what is particular to one (ratio, cdf, design) model."""
    positions = {regressor: i for i, regressor in enumerate(specification.regressors)}
    return {
        "response": write_response(specification.response),
        "ratio": specification.ratio.name,
        "cdf": _write_cdf(specification.cdf),
        "regressors": [
            (r.name, r.term, r.effect, [tuple(part) for part in r.parts])
            for r in specification.regressors
        ],
        "aliased": [positions[regressor] for regressor in specification.aliased],
        "relations": [tuple(relation) for relation in specification.relations],
        **pick(specification, "absent_levels reference sign thresholds offset"),
    }


def read_specification(
    state: State, shared: State, kind: Callable[..., SingleSpecification] = SingleSpecification
) -> SingleSpecification:
    """Rebuild one (ratio, cdf, design) model."""
    regressors = tuple(
        Regressor(name, term, effect, tuple(Part(*part) for part in parts))
        for name, term, effect, parts in state["regressors"]
    )
    return kind(
        response=Response(**state["response"]),
        ratio=resolve_ratio(state["ratio"]),
        cdf=_read_cdf(state["cdf"]),
        regressors=regressors,
        aliased=tuple(regressors[position] for position in state["aliased"]),
        relations=tuple(Relation(*relation) for relation in state["relations"]),
        **{
            key: state[key]
            for key in ("absent_levels", "reference", "sign", "thresholds", "offset")
        },
        **shared,
    )
