"""The state of a formula's compiled code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from catglm.formula.expressions import Program, revive
from catglm.formula.parser import Expression
from catglm.formula.vocabulary import KNOWN_TRANSFORMS, is_data
from catglm.formula.witness import Witness
from catglm.saving.references import LateFunction, Reference
from catglm.saving.samples import read_column, read_table, write_column, write_table
from catglm.saving.trust import TRUSTED, is_harmless
from catglm.saving.values import State, pick

_UNTRUSTED = (
    "runs code that is more than arithmetic and the like. If you trust the file, open it with "
    "load(..., trusted=True)."
)
_WITHHELD = (
    "needs rows of a frame, which were left out when the fit was saved without its data. Save it "
    "with its data; or refit, with a column or a dict in their place."
)


@dataclass(eq=False)
class _Unopened(Program):
    """A program that cannot run here. It keeps its `state`, so that it can be saved again."""

    state: State = field(default_factory=dict)


def write_program(program: Program) -> State:
    """Write an expression and what it has learned."""
    if isinstance(program, _Unopened):
        return dict(program.state)
    witnesses = [
        {"table": write_table(table), "values": write_column(values), "made_up": made_up}
        for table, values, made_up in program.witnesses or ()
    ]
    return {
        "code": program.expression.code,
        "transforms": [(type(transform), vars(transform)) for transform in program.transforms],
        "prototypes": [write_column(prototype) for prototype in program.prototypes],
        "witnesses": witnesses,
        "private": sorted(program.private),
        "trusted": True,
        **pick(program, "variables source constants forced identity refusal"),
    }


def programs_in(state: object) -> Iterator[State]:
    """Find the programs in a model's state, wherever its kind keeps them."""
    if isinstance(state, dict) and "source" in state and "constants" in state:
        yield state
    elif isinstance(state, dict | list | tuple):
        for part in state.values() if isinstance(state, dict) else state:
            yield from programs_in(part) if isinstance(part, dict | list | tuple) else ()


def withhold_rows(state: State) -> None:
    """Take out of a program's state whatever could reveal a row."""
    tested = bool(state["witnesses"])
    state["witnesses"] = [witness for witness in state["witnesses"] if witness["made_up"]]
    if state["private"] or (tested and not state["witnesses"]):
        state.update(constants={}, private=[], transforms=[], witnesses=[], refusal=_WITHHELD)
    # Without its declared levels, a column is read as plain labels.
    state["prototypes"] = [
        {**p, "levels": ()} if isinstance(p, dict) and not p["ordered"] else p
        for p in state["prototypes"]
    ]


def _imported(value: Any) -> Any:
    if isinstance(value, Reference):
        return LateFunction(value) if value.type == "function" else value.imported()
    if isinstance(value, dict):
        return {key: _imported(item) for key, item in value.items()}
    return type(value)(map(_imported, value)) if isinstance(value, list | tuple) else value


def _harmless_parts(state: State) -> tuple[State, list[Any]] | None:
    """Return the constants and the transforms, if the code needs no trust."""
    found = {
        name: value.harmless() if isinstance(value, Reference) else value
        for name, value in state["constants"].items()
        if (value.harmless() is not None if isinstance(value, Reference) else is_data(value))
    }
    kinds = [kind.harmless() for kind, _ in state["transforms"]]
    sizes = len(state["variables"]), len(kinds)
    if not (KNOWN_TRANSFORMS.issuperset(kinds) and is_harmless(state["source"], found, *sizes)):
        return None
    return found, [revive(kind, learned) for kind, (_, learned) in zip(kinds, state["transforms"])]


def read_program(state: State) -> Program:
    """Rebuild a program. One that cannot run still gives the values that the fit kept."""
    trusted = state["trusted"] is TRUSTED
    fields = {key: state[key] for key in ("variables", "source", "forced", "identity", "refusal")}
    fields["expression"] = Expression(state["code"])

    def unopened(reason: str) -> Program:
        program = _Unopened(**fields, state=state | {"trusted": trusted})
        program.refusal = reason
        return program

    if state["source"] is None or state["refusal"]:
        return unopened(state["refusal"]) if state["refusal"] else Program(**fields)
    if (parts := _harmless_parts(state)) is None:
        if not trusted:
            return unopened(_UNTRUSTED)
        try:
            transforms = [revive(*_imported(pair)) for pair in state["transforms"]]
            parts = _imported(state["constants"]), transforms
        except (ImportError, AttributeError) as error:
            return unopened(f"needs code that cannot be imported here ({error}).")
    return Program(
        constants=parts[0],
        transforms=parts[1],
        private=set(state["private"]),
        prototypes=[read_column(prototype) for prototype in state["prototypes"]],
        witnesses=[
            Witness(read_table(w["table"]), read_column(w["values"]), w["made_up"])
            for w in state["witnesses"]
        ],
        **fields,
    )
