"""The state of what a formula learned from its sample."""

from __future__ import annotations

from catglm.formula.coding import Coding
from catglm.formula.encoder import Encoder
from catglm.formula.factors import Factor
from catglm.formula.gathering import Gatherer
from catglm.inference.specification import Specification
from catglm.saving.programs import read_program, write_program
from catglm.saving.values import State, pick


def write_shared(specification: Specification) -> State:
    """Write what a model shares with its nodes."""
    gatherer = specification.gatherer
    return {
        "factors": [
            {
                "program": write_program(f.program),
                "codings": {
                    full: pick(c, "suffixes baseline contrasts") for full, c in f.codings.items()
                },
                **pick(f, "width levels shares"),
            }
            for f in specification.encoder.factors.values()
        ],
        "gatherer": {
            "response": [write_program(program) for program in gatherer.response],
            "categories": None if gatherer.categories is None else list(gatherer.categories),
            **pick(gatherer, "weights weighting offsets groups strata fpc replicates missing"),
        },
        "array_columns": specification.array_columns,
    }


def read_shared(state: State) -> State:
    """Return the shared fields of a specification."""
    factors = [
        Factor(
            read_program(f["program"]),
            f["width"],
            f["levels"],
            {full: Coding(**c) for full, c in f["codings"].items()},
            f["shares"],
        )
        for f in state["factors"]
    ]
    gatherer = Gatherer(
        **{
            **state["gatherer"],
            "response": [read_program(p) for p in state["gatherer"]["response"]],
        }
    )
    return {
        "encoder": Encoder({factor.code: factor for factor in factors}),
        "gatherer": gatherer,
        "array_columns": state["array_columns"],
    }
