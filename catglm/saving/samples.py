"""The state of a sample, with or without its rows."""

from __future__ import annotations

import numpy as np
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


def write_column(column: Column) -> State | Array:
    """Write labels, or numbers in full."""
    if isinstance(column, Coded):
        return pick(column, "codes levels declared ordered")
    return np.asarray(column)


def read_column(state: State | Array) -> Column:
    """Rebuild a column."""
    return Coded(**state) if isinstance(state, dict) else state


def write_table(table: Table) -> State:
    """Write a table. A sparse matrix is written once, for all the columns that share it."""
    columns: State = {}
    matrices: dict[int, tuple[int, State]] = {}
    for name, column in table.columns.items():
        if not isinstance(column, SparseColumn):
            columns[name] = write_column(column)
            continue
        if id(matrix := column.matrix) not in matrices:
            matrices[id(matrix)] = len(matrices), pick(matrix, "data indices indptr shape")
        columns[name] = (matrices[id(matrix)][0], column.position)
    return {"columns": columns, "matrices": [m for _, m in matrices.values()], "n_rows": len(table)}


def read_table(state: State) -> Table:
    """Rebuild a table."""
    matrices = [
        sparse.csr_array((m["data"], m["indices"], m["indptr"]), m["shape"])
        for m in state.get("matrices", ())
    ]
    for matrix in matrices:
        matrix.check_format()
    columns = {
        name: SparseColumn(matrices[c[0]], c[1]) if isinstance(c, tuple) else read_column(c)
        for name, c in state["columns"].items()
    }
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
        state["table"] = write_table(sample.table)
        state["outside"] = None if sample.outside is None else write_table(sample.outside)
        state["rows"] = pick(sample, "codes weights labels positions grouped")
    return state


def read_sample(state: State) -> Sample:
    """Rebuild a sample."""
    response = Response(**state["response"])
    provenance = Provenance(**state["provenance"])
    if "rows" not in state:
        return RemovedSample(response, provenance, Totals(**state["totals"]))
    return Observations(
        read_table(state["table"]),
        outside=None if state["outside"] is None else read_table(state["outside"]),
        response=response,
        provenance=provenance,
        **state["rows"],
    )
