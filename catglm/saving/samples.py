"""The state of a sample, with or without its rows."""

from __future__ import annotations

from scipy import sparse

from catglm.core import Array
from catglm.data.columns import Coded, Column, Table
from catglm.data.response import Response
from catglm.data.sample import Observations, Provenance, RemovedSample, Sample, Totals
from catglm.data.sparse import SparseColumn
from catglm.saving.values import State, pick


def write_response(response: Response) -> State:
    """Write a response and its categories."""
    return pick(response, "name categories kind has_order empty")


def _write_table(table: Table) -> State:
    matrices = {
        id(c.matrix): c.matrix for c in table.columns.values() if isinstance(c, SparseColumn)
    }
    numbers = {key: number for number, key in enumerate(matrices)}

    def written(column: Column) -> State | Array:
        if isinstance(column, SparseColumn):
            return {"matrix": numbers[id(column.matrix)], "position": column.position}
        return (
            pick(column, "codes levels declared ordered") if isinstance(column, Coded) else column
        )

    return {
        "columns": {name: written(column) for name, column in table.columns.items()},
        "matrices": [pick(matrix, "data indices indptr shape") for matrix in matrices.values()],
        "n_rows": len(table),
    }


def _read_table(state: State) -> Table:
    matrices = [
        sparse.csr_array((m["data"], m["indices"], m["indptr"]), m["shape"])
        for m in state.get("matrices", ())
    ]
    for matrix in matrices:
        matrix.check_format()

    def read(column: State | Array) -> Column:
        if not isinstance(column, dict):
            return column
        if "matrix" in column:
            return SparseColumn(matrices[column["matrix"]], column["position"])
        return Coded(**column)

    return Table({name: read(c) for name, c in state["columns"].items()}, state["n_rows"])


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
