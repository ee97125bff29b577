"""Data as they come: no constants, alternatives of a case's own, ranks, counts and wide frames."""

import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from patsy import PatsyError
from scipy import optimize, special

from catglm import AliasingWarning, EstimabilityWarning, choice_glm, compare, load, lr_test


def fit(formula, data, **options):
    return choice_glm(formula, data, **{"case": "case", "alternative": "alt", **options})


def same(first, second, tolerance=1e-6):
    assert first.llf == pytest.approx(second.llf, abs=tolerance)
    np.testing.assert_allclose([first.params, first.bse], [second.params, second.bse], tolerance)


def races(sizes, seed=0, n_horses=None):
    rng = np.random.default_rng(seed)
    race = np.repeat(np.arange(len(sizes)), sizes)
    horses = np.arange(len(race))
    if n_horses:
        horses = np.concatenate([rng.permutation(n_horses)[:size] for size in sizes])
    rows = pd.DataFrame(rng.normal(size=(len(race), 2)), columns=["x", "cost"])
    rows = rows.assign(case=race, alt=horses, z=rng.normal(size=len(sizes))[race])
    speed = rows.x - 0.5 * rows.cost + rng.gumbel(size=len(race))
    rows["rank"] = speed.groupby(race).rank(ascending=False).astype(int)
    return rows.assign(y=rows["rank"] == 1).sample(frac=1, random_state=0)


def logit(rows, b):
    odds = np.exp(b[0] * rows.x + b[1] * rows.cost)
    return odds / odds.groupby(rows.case).transform("sum")


SIZES = np.random.default_rng(0).integers(1, 12, 900)


@pytest.mark.parametrize(
    "rows",
    [races(SIZES[:40]), races(SIZES, n_horses=400), races([*SIZES, 700])],
    ids=["a slot for each", "packed", "by place"],
)
def test_alternatives_of_a_case_s_own(rows):
    result = fit("y ~ 0 + x + cost", rows)
    best = optimize.minimize(lambda b: -np.log(logit(rows, b)[rows.y]).sum(), [0, 0])
    np.testing.assert_allclose([result.llf, *result.params], [-best.fun, *best.x], atol=1e-4)
    assert result.llnull == pytest.approx(-np.log(rows.groupby("case").size()).sum())
    same(result, fit("y ~ 0 + x + cost", rows, alternative=None))
    saved = io.BytesIO()
    result.save(saved)
    saved.seek(0)
    new = races([3, 20], seed=1).assign(alt=lambda d: d.alt + 10**6)
    for model, data, given_ in (
        (result, rows, None),
        (load(saved), rows, None),
        (result, new, new),
    ):
        expected = logit(data, result.params.to_numpy()).set_axis([data.case, data.alt])
        long, wide = model.predict(given_, long=True), model.predict(given_)
        np.testing.assert_allclose(long[expected.index], expected)
        cells = wide.index.get_indexer(data.case), wide.columns.get_indexer(data.alt)
        np.testing.assert_allclose(wide.to_numpy()[cells], expected)
        np.testing.assert_allclose(wide.sum(axis=1), 1)
        assert (model.predict(given_, "class") == wide.idxmax(axis=1)).all()
    mean = rows[["x", "cost"]].mul(logit(rows, best.x), axis=0).groupby(rows.case).transform("sum")
    gradient = (rows[["x", "cost"]] - mean).mul(logit(rows, best.x), axis=0).to_numpy()
    errors = result.get_prediction(long=True).se.probability[list(zip(rows.case, rows.alt))]
    expected = np.sqrt((gradient @ result.cov_params().to_numpy() * gradient).sum(axis=1))
    np.testing.assert_allclose(errors, expected, rtol=1e-3, atol=1e-9)
    assert lr_test(fit("y ~ 0 + x", rows), result).statistic == pytest.approx(
        result.anova().statistic["cost"]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"scale": "z"},
        {"penalty": "jeffreys"},
        {"penalty": "lasso", "alpha": 0.02},
        {"cov_type": "cluster", "cov_kwds": {"groups": "group"}},
        {"ranked": True, "offset": "cost"},
        {"random": {"x": "normal"}, "panel": "group", "draws": 64},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::catglm.ApproximationWarning")
def test_packed_rows_take_the_other_options(options):
    rows = races(SIZES).assign(group=lambda d: d.case // 9)
    formula = f"{'rank' if 'ranked' in options else 'y'} ~ 0 + x + cost"
    same(fit(formula, rows, **options), fit(formula, rows, alternative=None, **options), 1e-4)


def test_memory_follows_the_rows():
    rows = races([*np.full(20_000, 3), 3000])
    tracemalloc.start()
    result = fit("y ~ 0 + x + cost", rows, cov_type="HC0")
    assert result.predict(long=True).sum() == pytest.approx(20_001)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(rows)  # A slot for the largest case's rows in each would take 480 MB.


def test_one_constant_and_a_new_alternative(choices):
    rows = choices()
    result = fit("y ~ 0 + cost + x + I(alt == 'd')", rows)
    b = result.params.to_numpy()
    new = pd.DataFrame({"case": 0, "alt": ["a", "d", "new"], "cost": [1, 2, 3], "x": [0, 1, 2]})
    expected = special.softmax(b[1] * new.cost + b[2] * new.x + b[0] * (new.alt == "d"))
    np.testing.assert_allclose(result.predict(new).loc[0, new.alt], expected)
    with pytest.raises(ValueError, match="never saw: 'new'.*'0 \\+'"):
        fit("y ~ cost", rows).predict(new)


@pytest.mark.parametrize("options", [{}, {"cdf": "normal"}, {"scale": "w"}, {"sign": "minus"}])
def test_constants_can_be_written_out(choices, options):
    rows = choices(absent=0)
    written = fit("y ~ 0 + C(alt, Treatment('d')) + cost + z", rows, **options)
    assert written.llf == pytest.approx(fit("y ~ cost + z", rows, **options).llf)


def test_cases_of_several_columns(choices):
    rows = choices(tasks=5).assign(task=lambda d: d.case % 5)
    result = fit("y ~ cost + x", rows, case=["person", "task"])
    same(result, fit("y ~ cost + x", rows))
    assert result.predict(rows).index.names == ["person", "task"]
    assert "case=['person', 'task']" in result.call()


def test_wide_data(choices):
    rows = choices(absent=0)
    wide = rows.pivot(index="case", columns="alt", values=["cost", "x"])
    wide = wide.set_axis(map("_".join, wide.columns), axis=1)
    wide = wide.assign(chosen=rows[rows.y == 1].set_index("case").alt).reset_index()
    long = pd.wide_to_long(wide, ["cost", "x"], "case", "alt", "_", r"\w+").reset_index()
    same(fit("chosen ~ cost + x", long), fit("y ~ cost + x", rows))


@pytest.mark.parametrize("unranked", [np.nan, 0, 99, pd.NA])
@pytest.mark.parametrize("depth", [1, 2, 4])
def test_ranks_are_successive_choices(choices, depth, unranked):
    rows = choices()
    stages = [
        rows[rows["rank"] >= k].assign(y=lambda d, k=k: d["rank"] == k, stage=k)
        for k in range(1, depth + 1)
    ]
    ranks = rows["rank"].astype("Int64" if unranked is pd.NA else float)
    result = fit(
        "rank ~ cost + z", rows.assign(rank=ranks.where(ranks <= depth, unranked)), ranked=True
    )
    same(result, fit("y ~ cost + z", pd.concat(stages), case=["case", "stage"]))
    assert result.nobs == 200


def test_ranks_in_tests(choices, check_derivatives):
    rows = choices()
    small, large = (fit(f"rank ~ {terms}", rows, ranked=True) for terms in ("x", "x + cost"))
    check_derivatives(large.model, large.params + 0.1)
    assert lr_test(small, large).statistic == pytest.approx(2 * (large.llf - small.llf))
    with pytest.raises(ValueError, match="different"):
        compare([large, fit("y ~ x + cost", rows)])


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from(["", "0 +"]))
def test_counts_are_repeated_cases(choices, seed, constants):
    rows = choices(30, seed=seed)
    rows["n"] = np.random.default_rng(seed).poisson(4, len(rows)) * (rows.case != 3)
    picks = rows.loc[rows.index.repeat(rows.n), ["case", "alt"]].reset_index(drop=True)
    singles = picks.reset_index().merge(rows, on="case", suffixes=("_chosen", ""))
    result = fit(f"n ~ {constants} cost + x", rows, cov_type="HC0")
    same(result, fit(f"alt_chosen ~ {constants} cost + x", singles, case="index", cov_type="HC0"))
    assert (result.nobs, len(result.predict())) == (rows.n.sum(), picks.case.nunique())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("rank ~ x", {}, "could be ranks, counts or codes"),
        ("I(y + 1) ~ x", {}, "could be ranks, counts or codes"),
        ("I(rank // 2 + 1) ~ x", {"ranked": True}, "Ranks are tied in case"),
        ("w ~ x", {"ranked": True}, "No alternative is ranked above another"),
        ("x ~ cost", {"counts": True}, "negative values"),
        ("cost ~ x", {}, "counts=True"),
        ("rank ~ x", {"counts": True, "sampling_weights": "w"}, "do not apply to counts"),
        ("rank ~ x", {"ranked": True, "cdf": "normal"}, "only under the logistic"),
        ("y ~ cost | z", {}, r"cost \+ income"),
        ("y ~ cost", {"panel": "person"}, "panel= does not apply to a conditional logit"),
        ("y ~ cost", {"case": "person"}, "pass them all in a list"),
    ],
)
def test_errors(choices, formula, options, message):
    with pytest.raises((ValueError, PatsyError), match=message):
        fit(formula, choices(tasks=2), **options)


@pytest.mark.parametrize("terms", ["cost", "cost + z"])
def test_markets_that_share_no_alternative(choices, terms):
    first = choices(size=3)
    second = choices(size=3, seed=1).assign(
        case=lambda d: d.case + 200, alt=lambda d: d.alt.str.upper()
    )
    with pytest.warns(AliasingWarning, match=r"Intercept\[C\]"):
        result = fit(f"y ~ {terms}", pd.concat([first, second], ignore_index=True))
    assert result.aliased == ["Intercept[C]", *["z[C]"] * ("z" in terms)]
    # With the same cost coefficient as an offset, each market is a fit of its own.
    apart = [
        fit(f"y ~ {terms} - cost", rows, offset=result.params["cost"] * rows.cost)
        for rows in (first, second)
    ]
    assert result.llf == pytest.approx(apart[0].llf + apart[1].llf)
    new = pd.DataFrame({"case": [0, 0, 1, 1], "alt": list("aAAC"), "cost": 1.0, "z": 0.5})
    with pytest.warns(EstimabilityWarning):
        assert result.predict(new).isna().all(axis=1).tolist() == [True, False]


def test_new_cases_that_break_a_relation_of_attributes(choices):
    rows = choices().assign(twice=lambda d: 2 * d.cost + d.z)
    with pytest.warns(AliasingWarning, match="twice"):
        result = fit("y ~ cost + twice", rows)
    with pytest.warns(EstimabilityWarning):
        found = result.predict(rows.assign(twice=rows.twice + (rows.index == 0)))
    assert found.index[found.isna().any(axis=1)].tolist() == [0]


def test_an_unavailable_alternative_has_no_finite_utility(choices):
    rows = choices()
    eta = fit("y ~ cost", rows).predict(which="linear")
    offered = pd.crosstab(rows.case, rows.alt).astype(bool)
    assert (np.isneginf(eta) == ~offered[eta.columns]).all(axis=None)
    assert (np.isfinite(eta) == offered[eta.columns].mul(offered.d, axis=0)).all(axis=None)


def test_other_cdfs_are_not_random_utility_models(choices):
    result = fit("y ~ cost", choices(absent=0), cdf="normal")
    text = " ".join(str(result.summary()).split())
    assert "not a random-utility model" in text
    assert "not multinomial probit" in text
    with pytest.raises(ValueError, match="needs a random-utility model"):
        result.predict(which="logsum")
