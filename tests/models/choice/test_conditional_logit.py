import numpy as np
import pandas as pd
import pytest
from statsmodels.discrete.conditional_models import ConditionalLogit

from catglm import AliasingWarning, DataWarning, SeparationWarning, catglm, choice_glm, lr_test


def fit(formula, data, **options):
    return choice_glm(formula, data, case="individual", alternative="mode", **options)


def without(travel, mode):
    return travel[~((travel["mode"] == mode) & (travel.choice == 0) & (travel.individual % 2 == 0))]


@pytest.mark.parametrize("absent", [None, "bus", "car"])
def test_conditional_logit_agrees_with_statsmodels(travel, absent):
    rows = without(travel, absent).sample(frac=1, random_state=0)
    dummies = pd.get_dummies(rows["mode"], dtype=float).iloc[:, :3]
    exog = pd.concat(
        [dummies, rows[["gc", "ttme"]], dummies.mul(rows.hinc, axis=0)], axis=1
    ).to_numpy()
    peer = ConditionalLogit(rows.choice.to_numpy(), exog, groups=rows.individual.to_numpy()).fit(
        method="newton", disp=0
    )
    ours = fit("choice ~ gc + ttme + hinc", rows)
    np.testing.assert_allclose([ours.params, ours.bse], [peer.params, peer.bse], rtol=1e-4)
    assert (ours.llf, ours.nobs) == (pytest.approx(peer.llf), 210)
    predicted = ours.predict(rows.drop(columns="choice"))
    assert (predicted == 0).sum().sum() == 840 - len(rows)
    pd.testing.assert_frame_equal(predicted, ours.predict())


def test_case_variables_alone_give_the_reference_model(travel):
    flat = catglm(
        "mode ~ hinc + global(psize)", travel[travel.choice == 1], cdf="cauchy", reference="bus"
    )
    ours = fit("choice ~ hinc + global(psize)", travel, cdf="cauchy", reference="bus")
    pd.testing.assert_frame_equal(ours.summary_frame(), flat.summary_frame(), atol=1e-6)
    assert "reference ('bus') is part of the model" in " ".join(str(ours.summary()).split())


def test_attributes_enter_as_differences(travel):
    model = fit("choice ~ gc + local(ttme)", travel, reference="air").model
    first = travel[travel.individual == 1].set_index("mode")
    z = model.design_matrix(rows=1).loc[1]
    np.testing.assert_array_equal(z["gc"], (first.gc - first.gc["air"])[1:])
    np.testing.assert_array_equal(z["ttme[bus]"], [0, first.ttme["bus"] - first.ttme["air"], 0])


def test_offsets_weights_clusters_and_scale(travel):
    full = fit("choice ~ gc + ttme", travel)
    assert fit("choice ~ ttme", travel, offset=full.params["gc"] * travel.gc).llf == pytest.approx(
        full.llf
    )
    twice = pd.concat([travel, travel[travel.psize > 1].assign(individual=lambda d: -d.individual)])
    options = {"scale": "hinc", "cov_type": "cluster", "cov_kwds": {"groups": "hinc"}}
    weighted = fit("choice ~ gc + ttme", travel, freq_weights=1 + (travel.psize > 1), **options)
    pd.testing.assert_frame_equal(
        weighted.summary_frame(),
        fit("choice ~ gc + ttme", twice, **options).summary_frame(),
        atol=1e-6,
    )
    assert lr_test(full, fit("choice ~ gc + ttme", travel, scale="hinc")).df == 1
    pd.testing.assert_series_equal(
        full.clustered("hinc").bse,
        fit("choice ~ gc + ttme", travel, cov_type="cluster", cov_kwds={"groups": travel.hinc}).bse,
    )


@pytest.mark.parametrize("marks", [[False, True], ["no", "yes"]])
def test_other_marks_and_text_identifiers(travel, marks):
    rows = travel.assign(
        choice=np.take(marks, travel.choice),
        individual="p" + travel.individual.astype(str),
        mode=travel["mode"].astype(str),
    )
    assert fit("choice ~ gc + C(invt > 300)", rows).llf == pytest.approx(
        fit("choice ~ gc + C(invt > 300)", travel).llf
    )


def test_a_missing_value_drops_its_whole_case(travel):
    rows = travel.assign(gc=travel.gc.where(travel.index != 5))
    result = fit("choice ~ center(gc)", rows)
    assert result.llf == pytest.approx(fit("choice ~ gc", travel[travel.individual != 2]).llf)
    assert result.predict(rows).isna().any(axis=1).loc[lambda bad: bad].index.tolist() == [2]


def test_awkward_attributes(travel):
    with pytest.warns(AliasingWarning):
        result = fit("choice ~ gc + I(2 * gc) + I(mode == 'air') + I(mode == 'air'):hinc", travel)
    assert set(result.aliased) == {
        "I(2 * gc)",
        "I(mode == 'air')[T.True]",
        "I(mode == 'air')[True]:hinc",
    }
    with pytest.warns(SeparationWarning, match="by tip"):
        assert fit(
            "choice ~ gc + tip", travel.assign(tip=travel.choice * (travel.individual < 9))
        ).diverging == ["tip"]
    chose_bus = travel.individual[(travel["mode"] == "bus") & (travel.choice == 1)]
    rows = travel[~travel.individual.isin(chose_bus)]
    with pytest.warns(DataWarning, match="'bus'"):
        assert fit("choice ~ gc", rows).llf == pytest.approx(
            fit("choice ~ gc", rows[rows["mode"] != "bus"]).llf
        )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            lambda d: d.assign(choice=d.choice * (d.individual != 7)),
            {},
            "No alternative is chosen in case 7",
        ),
        (lambda d: d.assign(choice=d.choice | (d.individual == 8)), {}, "More than one .* case 8"),
        (lambda d: pd.concat([d, d[:1]]), {}, "repeated in case 1"),
        (lambda d: d.assign(choice=2 * d.choice), {}, "could be ranks, counts or codes"),
        (lambda d: without(d, "car"), {"cdf": "normal"}, "'car' is unavailable.*undefined"),
        (lambda d: d, {"freq_weights": "invc"}, "invc must be constant within a case"),
        (lambda d: d, {"scale": "invc"}, "varies within a case"),
        (lambda d: d, {"ratio": "cumulative"}, "reference ratio"),
        (lambda d: d.drop(columns="mode"), {}, "No column is named 'mode'"),
        (lambda d: d[:0], {}, "No rows"),
    ],
)
def test_errors(travel, change, options, message):
    with pytest.raises(ValueError, match=message):
        fit("choice ~ gc", change(travel), **options)


def test_unavailable_alternatives_do_not_count_towards_means(travel):
    rows = without(travel, "bus")
    result = fit("choice ~ gc + ttme", rows)
    means = rows.groupby("mode", observed=True)[["gc", "ttme"]].transform("mean")
    np.testing.assert_allclose(
        result.get_margeff("mean").margeff,
        result.get_margeff(rows.assign(**means)).margeff,
        atol=1e-7,
    )


def test_rounding_does_not_make_an_attribute(travel):
    noisy = travel.assign(hinc=travel.hinc / travel.gc * travel.gc)
    assert fit("choice ~ gc + hinc", noisy).llf == pytest.approx(
        fit("choice ~ gc + hinc", travel).llf
    )


@pytest.mark.parametrize("reference", ["air", "car"])
def test_an_attribute_by_a_case_factor_cancels_what_is_common(travel, reference):
    rows = travel.assign(dear=travel.gc > 100, rich=travel.hinc > 30)
    by_hand = fit("choice ~ I(1 * dear * rich) + I(1 * dear * ~rich)", rows)
    assert fit("choice ~ dear:rich", rows, reference=reference).llf == pytest.approx(by_hand.llf)


def test_the_odds_ratio_of_an_attribute_is_for_its_own_alternative(travel):
    meaning = fit("choice ~ gc + hinc", travel).odds_ratios().meaning
    assert meaning["gc"] == "odds for an alternative, when its own value rises"
    assert meaning["hinc[air]"] == "odds of air vs car"
