"""The state of each part of a model and of a fit, and back."""

from __future__ import annotations

from functools import partial
from typing import Any

from scipy import stats

from catglm.core.cdfs import AnyCdf, ScipyCdf, resolve_cdf
from catglm.core.estimation import Estimate
from catglm.core.information import Covariance
from catglm.core.ratios import resolve_ratio
from catglm.formula.choices import ChoiceLayout
from catglm.formula.columns import Coded, Table
from catglm.formula.encoder import Encoder, Part, Regressor
from catglm.formula.expressions import Program
from catglm.formula.factors import Coding, Factor
from catglm.formula.gathering import Gatherer
from catglm.formula.parser import Expression
from catglm.formula.response import Response
from catglm.formula.sample import Observations, Provenance, RemovedSample, Sample, Totals
from catglm.inference.protocol import FitOptions
from catglm.model.choice import ChoiceModel, ChoiceSpecification
from catglm.model.component import ComponentResults
from catglm.model.flat import CatGLM
from catglm.model.saving import CODECS, Codec, State
from catglm.model.specification import Specification


def _pick(source: Any, keys: str) -> State:
    return {key: getattr(source, key) for key in keys.split()}


def _write_program(program: Program) -> State:
    transforms = [(type(transform), vars(transform)) for transform in program.transforms]
    return {
        "code": program.expression.code,
        "transforms": transforms,
        **_pick(program, "variables source constants forced"),
    }


def _read_program(state: State) -> Program:
    state = dict(state)
    program = Program(Expression(state.pop("code")), **state)
    program.__setstate__(vars(program).copy())
    return program


def _write_response(response: Response) -> State:
    return _pick(response, "name categories kind has_order empty")


def write_shared(structure: Any) -> State:
    """Write what a structure shares with its nodes."""
    gatherer = structure.gatherer
    return {
        "factors": [
            {
                "program": _write_program(f.program),
                "codings": {full: tuple(c) for full, c in f.codings.items()},
                **_pick(f, "width levels frozen"),
            }
            for f in structure.encoder.factors.values()
        ],
        "gatherer": {
            "response": [_write_program(program) for program in gatherer.response],
            "categories": None if gatherer.categories is None else list(gatherer.categories),
            **_pick(gatherer, "weights weighting offsets groups strata missing"),
        },
        "array_columns": structure.array_columns,
    }


def read_shared(state: State) -> State:
    """Return the shared fields of a structure."""
    factors = [
        Factor(
            _read_program(f["program"]),
            f["width"],
            f["levels"],
            {full: Coding(*c) for full, c in f["codings"].items()},
            f["frozen"],
        )
        for f in state["factors"]
    ]
    gatherer = Gatherer(
        **{
            **state["gatherer"],
            "response": [_read_program(p) for p in state["gatherer"]["response"]],
        }
    )
    return {
        "encoder": Encoder({factor.code: factor for factor in factors}),
        "gatherer": gatherer,
        "array_columns": state["array_columns"],
    }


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


def write_specification(specification: Specification) -> State:
    """Write what is particular to one (ratio, cdf, design) model."""
    state = {
        "response": _write_response(specification.response),
        "ratio": specification.ratio.name,
        "cdf": _write_cdf(specification.cdf),
        "regressors": [
            (r.name, r.term, r.effect, [tuple(part) for part in r.parts])
            for r in specification.regressors
        ],
        "aliased": [
            specification.regressors.index(regressor) for regressor in specification.aliased
        ],
        **_pick(specification, "absent_levels reference sign thresholds offset"),
    }
    if isinstance(specification, ChoiceSpecification):
        state["layout"] = _pick(specification.layout, "case alternative alternatives varying")
    return state


def read_specification(state: State, shared: State) -> Specification:
    """Rebuild one (ratio, cdf, design) model."""
    cdf = state["cdf"]
    regressors = tuple(
        Regressor(name, term, effect, tuple(Part(*part) for part in parts))
        for name, term, effect, parts in state["regressors"]
    )
    kind = (
        partial(ChoiceSpecification, layout=ChoiceLayout(**state["layout"]))
        if "layout" in state
        else Specification
    )
    return kind(
        response=Response(**state["response"]),
        ratio=resolve_ratio(state["ratio"]),
        cdf=resolve_cdf(
            cdf
            if isinstance(cdf, str)
            else getattr(stats, cdf["scipy"])(*cdf["args"], **cdf["kwds"])
        ),
        regressors=regressors,
        aliased=tuple(regressors[position] for position in state["aliased"]),
        **{
            key: state[key]
            for key in ("absent_levels", "reference", "sign", "thresholds", "offset")
        },
        **shared,
    )


def _write_table(table: Table) -> State:
    columns = {
        name: _pick(c, "codes levels declared ordered") if isinstance(c, Coded) else c
        for name, c in table.columns.items()
    }
    return {"columns": columns, "n_rows": len(table)}


def _read_table(state: State) -> Table:
    columns = {n: Coded(**c) if isinstance(c, dict) else c for n, c in state["columns"].items()}
    return Table(columns, state["n_rows"])


def write_sample(sample: Sample, with_rows: bool) -> State:
    """Write a sample's sizes, and its rows if they are wanted and in memory."""
    state: State = {
        "response": _write_response(sample.response),
        "provenance": _pick(sample.provenance, "weighting n_missing n_zero_weight clustered"),
        "totals": _pick(sample.totals, "counts n_observations n_rows"),
    }
    if with_rows and isinstance(sample, Observations):
        state["table"] = _write_table(sample.table)
        state["outside"] = None if sample.outside is None else _write_table(sample.outside)
        state["rows"] = _pick(sample, "codes weights labels positions grouped")
    return state


def read_sample(state: State) -> Sample:
    """Rebuild a sample."""
    response = Response(**state["response"])
    provenance = Provenance(**state["provenance"])
    if "rows" not in state:
        return RemovedSample(response, provenance, Totals(**state["totals"]))
    return Observations(
        _read_table(state["table"]),
        outside=None if state["outside"] is None else _read_table(state["outside"]),
        response=response,
        provenance=provenance,
        **state["rows"],
    )


def write_common(fit: Any) -> State:
    """Write what every fit has beside its estimates."""
    return {
        "options": _pick(fit.options, "method maxiter tol information penalty cov_type"),
        "robust": None if fit.cov_type == "nonrobust" else _pick(fit.covariance, "factor df"),
        "search_path": fit.search_path,
    }


def read_common(fit: Any, state: State) -> Any:
    """Give a fit what `write_common` wrote, apart from its options."""
    fit.search_path = state["search_path"]
    if state["robust"] is not None:
        fit.covariance = Covariance(**state["robust"])
    return fit


def write_component(fit: ComponentResults) -> State:
    """Write the fit of one (ratio, cdf, design) model."""
    keys = (
        "params loglike diverging ridge at_limit stationary iterations decrement n_binding"
        " information penalty"
    )
    covariance = _pick(fit.estimate.covariance, "factor diagonal band")
    return {
        "estimate": _pick(fit.estimate, keys),
        "covariance": covariance,
        "llnull": fit.null_loglike,
        **write_common(fit),
    }


def read_component(model: CatGLM, state: State) -> ComponentResults:
    """Rebuild the fit of one (ratio, cdf, design) model."""
    estimate = Estimate(covariance=Covariance(**state["covariance"]), **state["estimate"])
    fit = ComponentResults(model, estimate, FitOptions(**state["options"]))
    fit.null_loglike = state["llnull"]
    return read_common(fit, state)


def _write_model(model: CatGLM, with_rows: bool) -> State:
    specification = model.specification
    return {
        "shared": write_shared(specification),
        "specification": write_specification(specification),
        "sample": write_sample(model.sample, with_rows),
    }


def _read_model(kind: type[CatGLM], state: State) -> CatGLM:
    return kind.of(
        read_specification(state["specification"], read_shared(state["shared"])),
        read_sample(state["sample"]),
    )


CODECS.update(
    {
        kind.kind: Codec(_write_model, partial(_read_model, kind), write_component, read_component)
        for kind in (CatGLM, ChoiceModel)
    }
)
