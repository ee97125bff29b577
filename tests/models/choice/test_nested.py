import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catglm import AliasingWarning, DataWarning, SeparationWarning, choice_glm, lr_test

NESTS = {"low": ["a", "b"], "high": ["c", "d"]}


def fit(formula, data, **options):
    return choice_glm(formula, data, case="case", alternative="alt", **options)


def textbook(rows, utility, lambdas):
    """Return each row's probability and each case's logsum; an unlisted alternative is alone."""
    nest = rows.alt.map({alt: name for name, alts in NESTS.items() for alt in alts}).fillna(
        rows.alt
    )
    scale = nest.map(lambdas).fillna(1.0)
    odds = np.exp(utility / scale)
    total = odds.groupby([rows.case, nest]).transform("sum")
    weight = odds * total ** (scale - 1)
    overall = weight.groupby(rows.case)
    return weight / overall.transform("sum"), np.log(overall.sum())


# Only the model is used, so it does not matter if a small sample has no maximum.
@pytest.mark.filterwarnings("ignore::catglm.SeparationWarning", "ignore::catglm.ConvergenceWarning")
@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 100), st.floats(0.2, 1.5), st.floats(0.2, 1.5))
def test_the_model_is_the_textbook_s(choices, seed, low, high):
    rows = choices(60, size=5, seed=seed, absent=0.4)
    model = fit("y ~ 0 + cost + x", rows, nests=NESTS).model
    at = [-0.8, 0.5, low, high]
    expected, logsums = textbook(rows, -0.8 * rows.cost + 0.5 * rows.x, {"low": low, "high": high})
    assert model.loglike(at) == pytest.approx(np.log(expected[rows.y == 1]).sum())
    found = model.predict(at).stack()[list(zip(rows.case, rows.alt))]
    np.testing.assert_allclose(found, expected)
    np.testing.assert_allclose(model.predict(at, which="logsum"), logsums)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ cost + x + z", {"freq_weights": "w"}),
        ("y ~ 0 + cost", {"offset": "x", "shared_nest": True}),
        ("y ~ cost + x", {"scale": "z", "reference": "a"}),
    ],
)
def test_derivatives(choices, check_derivatives, formula, options):
    result = fit(formula, choices(size=5, absent=0.3), nests=NESTS, **options)
    check_derivatives(result.model, 0.8 * result.params)


def test_expected_information_is_the_variance_of_the_score(choices, jacobian):
    result = fit("y ~ cost + z", choices(size=5, absent=0), nests=NESTS)
    at = result.params.to_numpy()
    slopes = jacobian(lambda b: result.model.predict(b).to_numpy(), at)
    expected = np.einsum("njk,njl,nj->kl", slopes, slopes, 1 / result.predict().to_numpy())
    np.testing.assert_allclose(result.model.information(at), expected, rtol=1e-6, atol=1e-7)


def test_coefficients_of_one_give_the_conditional_logit(choices):
    rows = choices()
    plain, nested = fit("y ~ cost + z", rows), fit("y ~ cost + z", rows, nests=NESTS)
    at = [*plain.params, 1, 1]
    assert nested.model.loglike(at) == pytest.approx(plain.llf, abs=1e-10)
    pd.testing.assert_frame_equal(nested.model.predict(at), plain.predict())
    assert fit("y ~ cost + z", rows, nests={"one": "a", "two": ["b"]}).llf == pytest.approx(
        plain.llf
    )


def test_which_nested_models_are_nested(choices):
    rows = choices()
    plain, free = fit("y ~ cost", rows), fit("y ~ cost", rows, nests=NESTS)
    shared = fit("y ~ cost", rows, nests=NESTS, shared_nest=True)
    assert shared.model.loglike(shared.params) == pytest.approx(
        free.model.loglike([*shared.params, shared.params["nest.shared"]])
    )
    assert lr_test(plain, shared, free).table.df.tolist()[1:] == [1, 1]
    assert lr_test(fit("y ~ cost", rows, nests={"other name": ["a", "b"]}), free).df == 1
    with pytest.raises(ValueError, match="not nested"):
        lr_test(fit("y ~ cost", rows, nests={"low": ["a", "c"]}), free)


def test_weights_and_saving(choices):
    rows = choices()
    weighted = fit("y ~ cost + x", rows, nests=NESTS, freq_weights="w", cov_type="HC0")
    copies = [rows[rows.w > k].assign(case=lambda d, k=k: d.case + 1000 * k) for k in range(3)]
    repeated = fit("y ~ cost + x", pd.concat(copies), nests=NESTS, cov_type="HC0")
    pd.testing.assert_frame_equal(weighted.summary_frame(), repeated.summary_frame(), atol=1e-6)
    loaded = pickle.loads(pickle.dumps(weighted))
    assert str(loaded.summary()) == str(weighted.summary())
    pd.testing.assert_frame_equal(loaded.predict(rows), weighted.predict())


@pytest.mark.parametrize("truth", [1.8, -0.6])
def test_the_summary_says_when_a_coefficient_is_out_of_range(choices, truth):
    rows = choices(1500, size=3, absent=0)
    shares, _ = textbook(rows, rows.x - rows.cost, {"low": truth})
    noisy = np.log(shares) + np.random.default_rng(5).gumbel(size=len(rows))
    rows["y"] = noisy == noisy.groupby(rows.case).transform("max")
    result = fit("y ~ 0 + x + cost", rows, nests={"low": ["a", "b"]})
    assert abs(result.params["nest.low"] - truth) < 3 * result.bse["nest.low"] < 0.6
    assert "outside (0, 1]" in " ".join(str(result.summary()).split())


def test_coefficients_that_the_data_cannot_determine(choices):
    rows = choices(absent=0)
    with pytest.warns(AliasingWarning, match="'nest.low', 'nest.high'"):
        assert fit("y ~ 1", rows, nests=NESTS).llf == pytest.approx(fit("y ~ 1", rows).llf)
    apart = rows[rows.alt != np.where(rows.case % 2, "a", "b")]
    apart = apart[apart.groupby("case").y.transform("sum") == 1]
    with pytest.warns(AliasingWarning, match="'nest.low', which"):
        assert fit("y ~ cost", apart, nests=NESTS).aliased == ["nest.low"]
    with pytest.warns(SeparationWarning, match="by tip"):
        fit("y ~ cost + tip", rows.assign(tip=rows.y * (rows.case < 9)), nests=NESTS)


def test_a_nest_whose_choice_is_certain(choices):
    rows = choices(600, size=3, absent=0)
    inside = rows.alt != "c"
    best = rows.x == rows.x.where(inside).groupby(rows.case).transform("max")
    rows["y"] = np.where(rows.case.isin(rows.case[inside & (rows.y == 1)]), best, ~inside)
    with pytest.warns(SeparationWarning, match="nest.low"):
        result = fit("y ~ 0 + x", rows, nests={"low": ["a", "b"]})
    assert result.diverging == ["nest.low"]
    assert "heading for 0" in " ".join(str(result.summary()).split())


def test_a_new_alternative_joins_its_nest(choices):
    rows = choices(size=5)
    with pytest.warns(DataWarning, match="'d', which no case offers"):
        result = fit(
            "y ~ 0 + x", rows.replace({"d": "f"}), nests={**NESTS, "high": ["c", "f", "d"]}
        )
    new = pd.DataFrame({"case": 0, "alt": list("abcdg"), "x": [0.0, 1, 2, 3, 1]})
    lambdas = {name: result.params[f"nest.{name}"] for name in NESTS}
    expected, _ = textbook(new, result.params["x"] * new.x, lambdas)
    np.testing.assert_allclose(result.predict(new).loc[0, new.alt], expected)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"nests": {"n": ["a", "bb"]}}, "Unknown alternative in nests 'bb'"),
        ("y ~ x", {"nests": {"n": ["a", "b"], "m": ["b"]}}, "'b' twice"),
        ("y ~ x", {"nests": {"n": list("abcd")}}, "holds every alternative"),
        ("y ~ x", {"nests": [["a", "b"]]}, "must be a dict"),
        ("y ~ x", {"cdf": "normal"}, "needs a random-utility model"),
        ("y ~ local(x)", {}, "Write x:alt"),
        ("y ~ x", {"penalty": "jeffreys"}, "takes no penalty"),
        ("y ~ x", {"random": {"x": "normal"}}, "not both"),
        ("rank ~ x", {"ranked": True}, "do not break into successive choices"),
    ],
)
def test_errors(choices, formula, options, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, choices(), **{"nests": NESTS, **options})
