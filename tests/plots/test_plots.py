import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from kinds import KINDS, fitted
from scipy import integrate

from catglm import catglm, compare, plots


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("kind", KINDS)
def test_every_plot_on_every_kind(kind):
    fit, ax = fitted(kind)[0], plt.subplots()[1]
    drawings = [plots.coefficients, plots.calibration, plots.residuals]
    for variable in list(fit.model.specification.variables)[:2]:
        drawings += [
            lambda fit, ax, v=variable, s=s: plots.probabilities(fit, v, stacked=s, ax=ax)
            for s in (False, True)
        ]
        drawings += [lambda fit, ax, v=variable: plots.residuals(fit, v, ax=ax)]
    if "tree" in kind:
        drawings.append(plots.tree)
    elif fit.model.specification.likelihood.ratio.name == "cumulative":
        drawings.append(plots.latent)
    for drawing in drawings:
        ax.clear()
        assert drawing(fit, ax=ax) is ax
        assert ax.has_data()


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
        plots.latent(fit),
        plots.tree(catglm("y ~ g", t, tree=r"(_a, ($\bad{$, <b>))")),
    ):
        ax.figure.canvas.draw()
    assert len(plots.calibration(fit).get_legend().texts) == 3


def test_a_missing_extra_says_how_to_install_it(t, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r'pip install ".\[plot\]"'):
        plots.coefficients(catglm("y ~ g", t))
