"""Bring the state of a format-1 file up to format 2."""

from __future__ import annotations

import ast
import re
import uuid

import pandas as pd

from catglm.data.columns import kept_name
from catglm.formula.coding import Coding
from catglm.formula.compiling import ExactArithmetic
from catglm.formula.expressions import ACROSS_ROWS
from catglm.saving.programs import programs_in
from catglm.saving.values import State


def _upgrade_program(program: State) -> None:
    frames = [n for n, value in program["constants"].items() if isinstance(value, pd.DataFrame)]
    program.update(identity=uuid.uuid4().hex, refusal=None, trusted=True, private=frames)
    program.update(prototypes=[], witnesses=[])
    if program["source"] is None:
        return
    tree = ast.parse(program["source"].replace("_summand(", "("))
    source = ast.unparse(ExactArithmetic({}).visit(tree))
    # A term was given periods as dates and, outside C(), integers as floats.
    given = r"_dated(\g<0>)" if program["forced"] else r"_real(_dated(\g<0>))"
    program["source"] = re.sub(r"\b_column\d+", given, source)


def _upgrade_factor(factor: State, columns: State) -> None:
    codings, program = factor["codings"], factor["program"]
    factor["codings"] = {full: vars(Coding.of_matrix(*coding)) for full, coding in codings.items()}
    factor["shares"] = None
    if program["source"] is None and any(isinstance(at, pd.Timestamp) for at in factor["levels"]):
        program["source"] = "_dated(_column0)"
    if factor["frozen"]:
        program.update(refusal=ACROSS_ROWS, constants={}, private=[], transforms=[])
        if program["code"] in columns:
            key = kept_name(program["identity"], program["variables"])
            columns[key] = columns.pop(program["code"])


def upgrade(kind: str, model: State, fit: State | None) -> None:
    """Change the state of a model, and of its fit, in place."""
    for specification in model["nodes"].values() if kind == "tree" else [model["specification"]]:
        specification["relations"] = []
    for program in programs_in(model):
        _upgrade_program(program)
    for factor in model["shared"]["factors"]:
        _upgrade_factor(factor, model["sample"].get("table", {}).get("columns", {}))
    if kind == "tree":
        model["node_kinds"] = dict.fromkeys(model["nodes"], "flat")
