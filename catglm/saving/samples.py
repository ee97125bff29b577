"""The state of a sample, with or without its rows."""

from __future__ import annotations

from catglm.data.columns import Coded, Table
from catglm.data.response import Response
from catglm.data.sample import Observations, Provenance, RemovedSample, Sample, Totals
from catglm.saving.values import State, pick


def write_response(response: Response) -> State:
    """Write a response and its categories."""
    return pick(response, "name categories kind has_order empty")


def _write_table(table: Table) -> State:
    columns = {
        name: pick(c, "codes levels declared ordered") if isinstance(c, Coded) else c
        for name, c in table.columns.items()
    }
    return {"columns": columns, "n_rows": len(table)}


def _read_table(state: State) -> Table:
    columns = {n: Coded(**c) if isinstance(c, dict) else c for n, c in state["columns"].items()}
    return Table(columns, state["n_rows"])


def write_sample(sample: Sample, with_rows: bool) -> State:
    """Write a sample's sizes, and its rows if they are wanted and in memory."""
    state: State = {
        "response": write_response(sample.response),
        "provenance": pick(
            sample.provenance, "weighting n_missing n_zero_weight clustered replicated"
        ),
        "totals": pick(sample.totals, "counts n_observations n_rows"),
    }
    if with_rows and isinstance(sample, Observations):
        state["table"] = _write_table(sample.table)
        state["outside"] = None if sample.outside is None else _write_table(sample.outside)
        state["rows"] = pick(sample, "codes weights labels positions grouped")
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
