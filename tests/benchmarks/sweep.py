"""Time every tool on every kind of model, at a usual size and at ten times it in each direction.

python tests/benchmarks/sweep.py [--only TEXT] [--all] [--write]
"""

import argparse
import io
import signal
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from run import duration, publish
from workloads import choices, nominal, ordinal, terms

import catglm as package
from catglm import catglm, choice_glm, load, lr_test, plots

# A tool should cost at most this many times the fit and its predictions.
BUDGET = 10
PATIENCE = 20
# For a continuous response, these answers alone would be as large as the square of the rows.
BY_ROW_AND_CATEGORY = ("get_prediction", "residuals", "confusion_table")
clock = time.perf_counter


def rows(n=5_000, p=5, n_categories=5, levels=4, groups=250, draw=ordinal):
    data, rng = draw(n, p, n_categories, seed=21), np.random.default_rng(22)
    data["f"] = pd.Categorical(rng.integers(levels, size=n))
    data["g"], data["w"] = rng.integers(groups, size=n), rng.uniform(1, 3, n)
    return data.assign(stratum=data.g % 5), f"y ~ f + {terms(1, p)}"


def single(extra="", options=None, **size):
    data, formula = rows(**size)
    return data, formula + extra, partial(catglm, **{"ratio": "cumulative", **(options or {})})


def grouped(term="(1 | g)", **size):
    data, formula, fit = single(f" + {term}", **size)
    rng = np.random.default_rng(23)
    effects = rng.normal(size=(2, data.g.max() + 1))[:, data.g]
    latent = data.x1 * (1 + effects[1] / 2) + effects[0] + rng.logistic(size=len(data))
    return data.assign(y=np.digitize(latent, [-2, -0.7, 0.7, 2])), formula, fit


def tree(leaves, **size):
    nodes = np.arange(1, leaves + 1).reshape(-1, 5).tolist()
    text = str(tuple(map(tuple, nodes)))
    return single(options={"tree": text}, n_categories=leaves, **size)


def replicates(count, **size):
    data, formula, _ = single(**size)
    draws = np.random.default_rng(24).exponential(size=(data.g.max() + 1, count))[data.g]
    weights = pd.DataFrame(draws * data[["w"]].to_numpy()).add_prefix("r")
    design = {"weights": list(weights), "scale": 1 / count}
    options = {"sampling_weights": "w", "cov_type": "replicate", "cov_kwds": design}
    return data.join(weights), formula, partial(catglm, ratio="cumulative", **options)


def choice(n=2_000, alternatives=5, **options):
    data = choices(n, alternatives, 4, seed=25)
    if options.pop("nested", False):
        halves = np.array_split(np.arange(alternatives), 2)
        options["nests"] = {name: half.tolist() for name, half in zip("ab", halves)}
    fit = partial(choice_glm, case="case", alternative="alt", **options)
    return data.assign(person=data.case // 10), f"y ~ {terms(1, 4)}", fit


CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}
SURVEY = CLUSTERED | {"sampling_weights": "w", "cov_kwds": {"groups": "g", "strata": "stratum"}}
NOMINAL = {"options": {"ratio": "reference"}, "draw": nominal}
MIXED_LOGIT = {"random": {"x1": "normal", "x2": "normal"}, "panel": "person", "draws": 200}
SHAPES = {
    "cumulative, 5,000 x 5, J = 5": single,
    "50,000 rows": partial(single, n=50_000),
    "200 columns": partial(single, p=200),
    "a factor of 500 levels, 40,000 rows": partial(single, n=40_000, levels=500),
    "500 categories": partial(single, n_categories=500),
    "a continuous response, 30,000 rows": partial(single, n=30_000, n_categories=30_000),
    "scale terms": partial(single, options={"scale": "x2"}),
    "scale terms, 50,000 rows": partial(single, options={"scale": "x2"}, n=50_000),
    "sequential, 50 categories": partial(single, options={"ratio": "sequential"}, n_categories=50),
    "multinomial": partial(single, **NOMINAL),
    "multinomial, 100 classes": partial(single, n_categories=100, **NOMINAL),
    "tree, 10 leaves": partial(tree, 10),
    "tree, 100 leaves, 20,000 rows": partial(tree, 100, n=20_000),
    "clustered, 250 groups": partial(single, options=CLUSTERED),
    "clustered, 2,500 groups, 50,000 rows": partial(single, "", CLUSTERED, n=50_000, groups=2_500),
    "survey": partial(single, options=SURVEY),
    "survey, 50,000 rows": partial(single, options=SURVEY, n=50_000),
    "80 replicate weights": partial(replicates, 80),
    "80 replicate weights, 50,000 rows": partial(replicates, 80, n=50_000),
    "lasso": partial(single, options={"penalty": "lasso", "alpha": 0.005}),
    "lasso, 200 columns": partial(single, options={"penalty": "lasso", "alpha": 0.005}, p=200),
    "random intercept, 250 groups": grouped,
    "random intercept, 2,500 groups, 50,000 rows": partial(grouped, n=50_000, groups=2_500),
    "random slope": partial(grouped, "(1 + x1 | g)"),
    "choice, 2,000 cases x 5": choice,
    "choice, 20,000 cases": partial(choice, 20_000),
    "choice, 500 alternatives": partial(choice, alternatives=500),
    "nested logit": partial(choice, nested=True),
    "nested logit, 50 alternatives": partial(choice, alternatives=50, nested=True),
    "mixed logit": partial(choice, **MIXED_LOGIT),
    "mixed logit, 20,000 cases": partial(choice, 20_000, **MIXED_LOGIT),
}


def round_trip(fit):
    fit.save(file := io.BytesIO())
    return load(io.BytesIO(file.getvalue()))


def tools(fit, smaller, which):
    """Return each tool that is not a loop of refits by its nature, as the bootstrap is."""
    slope = fit.params.filter(like="x1").index[0]
    plain = (
        "anova confusion_table goodness_of_fit intercepts observed_expected odds_ratios"
        " parallel_test prediction_scores rescaled residuals scale_test simulate slopes_by_cut"
        " wald_test_terms"
    )
    common = {name: getattr(fit, name) for name in plain.split()} | {
        "summary": lambda: str(fit.summary()),
        "get_prediction": lambda: fit.get_prediction().conf_int(),
        "delta_method": lambda: fit.delta_method(lambda b: b[slope] ** 2),
        "one profile interval": lambda: fit.conf_int(method="profile", names=slope),
        "lr_test": lambda: lr_test(smaller, fit),
        "save and load": lambda: round_trip(fit),
        "publication_table": lambda: package.publication_table(fit),
        "calibration": lambda: plots.data.calibration(fit),
    }
    if hasattr(fit, "elasticities"):
        return common | {
            "one margin": lambda: fit.get_margeff(variables="x1[0]"),
            "elasticities": lambda: fit.elasticities("x1"),
            "logsum": lambda: fit.get_prediction(which="logsum"),
            "shares": fit.shares,
        }
    return common | {
        "get_margeff": lambda: fit.get_margeff(which=which),
        "standardized": lambda: fit.standardized("x1", which=which),
        "mean": lambda: fit.get_prediction(which="mean"),
        "quantile": lambda: fit.get_prediction(which="quantile"),
    }


def give_up(*_):
    raise TimeoutError


def seconds(function):
    """Return the better of two times, or one if it is long; None if the tool does not apply."""
    times = []
    while len(times) < 2 and sum(times) < 1:
        start = clock()
        signal.alarm(PATIENCE)
        try:
            function()
        except TimeoutError:
            return np.inf
        except ValueError:
            return None
        finally:
            signal.alarm(0)
        times.append(clock() - start)
    return min(times)


def sweep(shape):
    """Return the time of the fit with its predictions, and each tool's as a multiple of that."""
    data, formula, fit = shape()
    fits, continuous = [], data.y.nunique() > len(data) / 2
    which = "mean" if continuous else "prob"

    def fit_and_predict():
        fits.append(result := fit(formula, data))
        return result.bse, result.predict(which=which)

    base = seconds(fit_and_predict)
    times = {
        name: seconds(tool)
        for name, tool in tools(fits[-1], fit(formula.replace(" + x4", "", 1), data), which).items()
        if not (continuous and name in BY_ROW_AND_CATEGORY)
    }
    return base, pd.Series(times, dtype=float).dropna().sort_values(ascending=False) / base


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the shapes whose names hold this")
    parser.add_argument("--all", action="store_true", help="list every tool")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    arguments = parser.parse_args()
    signal.signal(signal.SIGALRM, give_up)
    warnings.simplefilter("ignore")
    lines = [
        f"| model | fit + predict | tools | median | the slowest, and all over {BUDGET}x |",
        "|---|--:|--:|--:|---|",
    ]
    for name, shape in SHAPES.items():
        if arguments.only in name:
            base, ratios = sweep(shape)
            shown = ratios if arguments.all else ratios[: max(1, (ratios > BUDGET).sum())]
            slowest = ", ".join(f"`{tool}` {ratio:.1f}x" for tool, ratio in shown.items())
            cells = [name, duration(base), str(len(ratios)), f"{ratios.median():.2f}x", slowest]
            lines.append(f"| {' | '.join(cells)} |")
            print(lines[-1], flush=True)
    if arguments.write:
        publish("sweep", lines)


if __name__ == "__main__":
    main()
