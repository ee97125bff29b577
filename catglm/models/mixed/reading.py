"""Apply the random terms of a parsed formula to the data."""

from __future__ import annotations

from catglm.formula.parser import FormulaError, RandomTerm
from catglm.messages import FitError
from catglm.models.mixed.terms import Effects, Grouping, RandomPart
from catglm.models.reading import Plan
from catglm.models.single.specification import SingleSpecification

MOST_EFFECTS = 20


def _is_local(term: RandomTerm, design: str | None, fixed: SingleSpecification) -> bool:
    """Tell whether a term has an effect in each equation, refusing what has no meaning."""
    origin, ratio = term.groups[0].origin, fixed.ratio
    if term.effect == "stereotype":
        raise FormulaError("A random term is global or local, not stereotype.", origin)
    if term.effect == "local" and ratio.paired:
        raise FitError(
            f"{term.name} would let a group's cumulative curves cross, which gives negative"
            " probabilities. Make it global, or use the adjacent or sequential ratio."
        )
    default = design or ("global" if ratio.ordinal else "local")
    return not ratio.paired and (term.effect or default) == "local"


def random_part(plan: Plan, fixed: SingleSpecification) -> RandomPart:
    """Code the random terms. Those whose bars are followed by the same factor share its groups."""
    factors: dict[frozenset[str], Grouping] = {}
    terms = []
    for term in plan.random:
        codes = [expression.code for expression in term.groups]
        factors.setdefault(frozenset(codes), Grouping(tuple(plan.groupings[c] for c in codes)))
        local = _is_local(term, plan.options.design, fixed)
        regressors = fixed.encoder.regressors(term.terms, "random", term.intercept)
        # The design is not among the arguments that repeat a fit, so the wrapper must say it.
        bare = term.name.removeprefix(term.effect or "")
        wrapper = "local" if local else "" if fixed.ratio.ordinal else "global"
        position = list(factors).index(frozenset(codes))
        terms.append(
            Effects(
                position, term.intercept, tuple(regressors), local, term.correlated, wrapper + bare
            )
        )
    part = RandomPart(tuple(factors.values()), tuple(terms), fixed.equations[:-1])
    if len(part.effects) > MOST_EFFECTS:
        raise FitError(
            f"The random terms give each row {len(part.effects):,} effects, and the limit is"
            f" {MOST_EFFECTS}. A local term has one for each column and equation. Make it global,"
            " or put a factor with many levels after the bar, as in (1 | group:item)."
        )
    return part
