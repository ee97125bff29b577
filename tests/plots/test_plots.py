import itertools
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from kinds import KINDS, fitted
from scipy import integrate

from catglm import catglm, compare, datasets, penalty_path, plots, pool


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


every_kind = pytest.mark.parametrize("kind", KINDS)


def ticks(labels):
    return [label.get_text() for label in labels]


@every_kind
def test_the_coefficients_drawn_are_the_estimates(kind):
    fit, ax = fitted(kind)[0], plt.subplots()[1]
    assert plots.coefficients(fit, ax=ax) is ax
    bars = np.concatenate([lines.get_segments() for lines in ax.collections])[..., 0]
    slopes = fit.model.parameter_table.effect.isin(["global", "local", "stereotype", "scale"])
    np.testing.assert_allclose(np.sort(bars, 0), np.sort(fit.conf_int()[slopes], 0))


@every_kind
def test_a_stack_is_the_standardized_probabilities(kind):
    fit = fitted(kind)[0]
    variable = next(iter(fit.model.specification.variables))
    values = plots.data.probabilities(fit, variable).value.unique()[:2]
    ax = plots.probabilities(fit, variable, values=values, stacked=True)
    expected = fit.standardized(variable, values, at="mean").means.estimate
    np.testing.assert_allclose([bars.datavalues for bars in ax.containers], expected.T)


@every_kind
def test_calibration_and_residuals_draw_their_frames(kind):
    fit = fitted(kind)[0]
    table, counts = plots.data.calibration(fit), fit.observed_expected()
    totals = table[["observed", "predicted"]].mul(table.weight, axis=0)
    np.testing.assert_allclose(
        totals.groupby(table.category, sort=False).sum(), counts[["observed", "expected"]]
    )
    points = np.concatenate([line.get_xydata() for line in plots.calibration(fit).lines[:-1]])
    np.testing.assert_allclose(points, table[["predicted", "observed"]])
    variable = next(iter(fit.model.specification.variables))
    drawn = plots.residuals(fit, variable).collections[0].get_offsets()[:, 1]
    np.testing.assert_allclose(
        np.sort(drawn), np.sort(plots.data.residuals(fit, variable).residual)
    )


@pytest.fixture(scope="module")
def trial():
    rows = datasets.load_schizophrenia().query("week in (0, 1, 3, 6)")
    return catglm("severity ~ arm * C(week)", rows).clustered("patient")


def test_probabilities_by_arm_and_visit(trial):
    placebo, drug = plots.probabilities(trial, "week", within="arm", stacked=True)
    assert (placebo.get_title(), drug.get_title()) == ("arm = placebo", "arm = drug")
    new = {"arm": ["drug"] * 4, "week": [0, 1, 3, 6]}
    np.testing.assert_allclose([bars.datavalues for bars in drug.containers], trial.predict(new).T)
    ax = plots.probabilities(pool([trial, trial]), "week", within="arm", which="mean")
    np.testing.assert_allclose(ax.lines[1].get_ydata().astype(float), trial.predict(new, "mean"))
    with pytest.raises(ValueError, match="2 panels"):
        plots.probabilities(trial, "week", within="arm", ax=ax)


def test_a_forest_of_subgroups(trial):
    ax, ratios = plots.forest(trial, "arm", within="week"), trial.odds_ratios(variable="arm")
    np.testing.assert_allclose(ax.lines[0].get_xdata(), ratios.odds_ratio)
    bars = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(bars, ratios[["lower", "upper"]])
    assert ticks(ax.get_yticklabels())[-1] == "drug vs placebo, week = 6"
    assert ax.get_xscale() == "log"


def test_the_reference_category_is_named():
    legend = plots.forest(fitted("nominal")[0]).get_legend()
    assert ticks(legend.texts) == ["a vs b", "c vs b", "d vs b"]


def test_the_strongest_of_very_many_effects_are_drawn():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"k": rng.integers(80, size=4000)})
    rows["y"] = np.digitize(2 * (rows.k == 79) + rng.logistic(size=4000), [0, 1])
    labels = ticks(plots.forest(catglm("y ~ C(k)", rows, ratio="cumulative")).get_yticklabels())
    assert (len(labels), labels[-1]) == (52, "79")


@pytest.mark.parametrize("ordered", [True, False])
def test_many_categories_are_merged_into_bands(ordered):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": rng.choice(["a", "b"], 2400)})
    codes = pd.qcut((rows.g == "b") + rng.logistic(size=2400), 240 if ordered else 24, labels=False)
    fit = catglm("y ~ g", rows.assign(y=pd.Categorical(codes, ordered=ordered)))
    ax, predicted = plots.probabilities(fit, "g"), fit.predict({"g": ["a", "b"]})
    last = predicted.loc[:, 210 if ordered else 7 :].sum(axis=1)
    np.testing.assert_allclose(ax.containers[-1].datavalues, last)
    names = ticks(ax.get_legend().texts)
    assert (len(names), names[0]) == (8, "210 to 239" if ordered else "17 others")
    assert len(plots.calibration(fit).get_legend().texts) == 8


@pytest.mark.parametrize("own_axes", [False, True])
def test_the_boxes_of_a_tree_say_what_it_is_and_do_not_touch(back_pain, own_axes):
    tree = "((worse, same, slight), (moderate, (marked, complete)))"
    fit = catglm("pain ~ length + pain_change + lordosis", back_pain, tree=tree)
    ax = plots.tree(fit, ax=plt.subplots()[1] if own_axes else None)
    ax.figure.canvas.draw()
    assert " ".join(ax.texts[1].get_text().split()) == (
        "node1, n = 37 worse, same, slight (cumulative, logistic, global)"
        " ~ global(length + pain_change + lordosis)"
    )
    boxes = [(label.get_bbox_patch() or label).get_window_extent() for label in ax.texts]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_the_caterpillar(wine):
    fit = catglm("rating ~ temp + (1 | judge)", wine)
    ax, effects = plots.random_effects(fit), fit.random_effects.sort_values("estimate")
    assert ticks(ax.get_yticklabels()) == [str(group) for *_, group in effects.index]
    upper = np.array(ax.collections[0].get_segments())[:, 1, 0]
    np.testing.assert_allclose(upper, effects.estimate + 1.959964 * effects.sd, 1e-5)
    with pytest.raises(ValueError, match="no random effects"):
        plots.random_effects(catglm("rating ~ temp", wine))


def test_the_penalty_path(data):
    path = penalty_path("y ~ x + z + g", data)
    slopes, scores = plots.penalty_path(path)
    largest = path.standardized_params.abs().max().idxmax()
    assert slopes.lines[0].get_label() == largest
    np.testing.assert_allclose(slopes.lines[0].get_ydata(), path.standardized_params[largest])
    np.testing.assert_allclose(scores.lines[0].get_ydata().astype(float), path.cv["score"])
    assert [line.get_xdata()[0] for line in scores.lines[-2:]] == [path.alpha_min, path.alpha_1se]


def test_lines_are_the_predictions(data):
    fit = catglm("y ~ x + z", data)
    line = plots.probabilities(fit, "x").lines[2]
    np.testing.assert_allclose(
        line.get_ydata(), fit.predict({"x": line.get_xdata(), "z": data.z.mean()})[2]
    )


def test_latent_areas_are_the_probabilities(data):
    fit = catglm("y ~ x + local(g)", data, scale="z", cdf="gumbel_min", sign="minus")
    areas = [
        integrate.trapezoid(part.density, part.value)
        for _, part in plots.data.latent(fit, data[:2]).groupby(["row", "category"])
    ]
    np.testing.assert_allclose(areas, fit.predict(data[:2]).to_numpy().ravel(), atol=0.003)


def test_profile_and_comparison(wine):
    fit = catglm("rating ~ temp + contact", wine)
    x, y = plots.profile(fit, "temp[T.warm]").lines[0].get_data()
    np.testing.assert_allclose(np.interp([-3.5952, -1.5098], x, y), 3.8415, atol=0.01)
    table = compare("rating ~ temp", wine, cdfs="logit")
    assert plots.comparison(table).get_yticklabels()[0].get_text() == table.index[0]


def test_labels_stay_text(t):
    t = t.assign(
        y=t.y.cat.rename_categories(["_a", r"$\bad{$", "<b>"]),
        g=np.take([r"$\bad{$", "$1 to $2"], t.g),
    )
    fit = catglm("y ~ local(g)", t)
    for ax in (
        plots.probabilities(fit, "g"),
        plots.coefficients(fit),
        plots.forest(fit),
        plots.latent(fit),
        plots.tree(catglm("y ~ g", t, tree=r"(_a, ($\bad{$, <b>))")),
    ):
        ax.figure.canvas.draw()
    assert len(plots.calibration(fit).get_legend().texts) == 3


def test_a_missing_extra_says_how_to_install_it(t, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install ".\[plot\]"'):
        plots.coefficients(catglm("y ~ g", t))
