import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from catglm import CatGLMClassifier, catglm, datasets

LEVELS = ["low", "mid", "high"]
NEEDS_ORDER = {"check_classifiers_classes": "text labels have no order without categories"}


# scikit-learn's toy data are separable, and some of its checks set off its own warnings.
@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [
        CatGLMClassifier(),
        CatGLMClassifier("cumulative"),
        CatGLMClassifier(penalty="elasticnet", alpha=0.01),
    ],
    expected_failed_checks=lambda model: NEEDS_ORDER if model.ratio == "cumulative" else {},
)
def test_estimator_contract(estimator, check):
    check(estimator)


def wide(n=120, p=200, n_classes=4):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, p)) * (rng.random((n, p)) < 0.3)
    utility = x[:, :3] @ rng.normal(0, 4, (3, n_classes)) + rng.gumbel(size=(n, n_classes))
    return x, np.array(list("dbcae"))[utility.argmax(axis=1)], rng.uniform(0.5, 2, n)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"b": 3.0}])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_ridge_is_logistic_regression(n_classes, class_weight, storage):
    x, y, weights = wide(n_classes=n_classes)
    # Before version 1.7, scikit-learn balances the counts of the classes and not their weights.
    totals = pd.Series(weights).groupby(y).sum()
    spelled = dict(totals.mean() / totals) if class_weight == "balanced" else class_weight
    peer = LogisticRegression(C=0.5, tol=1e-12, solver="newton-cg", class_weight=spelled)
    peer.fit(x, y, weights)
    total = weights @ np.where(y == "b", 3.0, 1.0) if class_weight == {"b": 3.0} else weights.sum()
    ours = CatGLMClassifier(
        penalty="ridge", alpha=1 / (0.5 * total), standardize=False, class_weight=class_weight
    ).fit(storage(x), y, weights)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.intercept_, peer.intercept_, atol=1e-6)
    for method in ("decision_function", "predict_log_proba", "predict_proba"):
        expected = getattr(peer, method)(x)
        np.testing.assert_allclose(getattr(ours, method)(storage(x)), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Inconsistent values")
@pytest.mark.parametrize(("l1_ratio", "n_classes"), [(1.0, 3), (0.5, 4)])
def test_the_elastic_net_is_sagas(l1_ratio, n_classes):
    x, y, _ = wide(p=10, n_classes=n_classes)
    x = StandardScaler().fit_transform(x)
    peer = LogisticRegression(
        "elasticnet", C=0.2, l1_ratio=l1_ratio, solver="saga", tol=1e-10, max_iter=10_000
    ).fit(x, y)
    ours = CatGLMClassifier(penalty="elasticnet", alpha=1 / 24, l1_ratio=l1_ratio).fit(x, y)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-6)
    np.testing.assert_array_equal(ours.coef_ == 0, peer.coef_ == 0)


def test_unpenalized_is_logistic_regression(data):
    x, y = data[["x", "z"]], data.y.astype(str)
    peer = LogisticRegression(C=1e12, tol=1e-10, max_iter=1000).fit(x, y, data.w)
    ours = CatGLMClassifier().fit(x, y, data.w)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-5)
    np.testing.assert_allclose(ours.predict_proba(x), peer.predict_proba(x), atol=1e-5)


@pytest.mark.parametrize("ratio", ["reference", "cumulative"])
def test_feature_selection(ratio):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 8))
    y = np.digitize(2 * x[:, 2] - 2 * x[:, 5] + rng.logistic(size=400), [-1, 1])
    lasso = CatGLMClassifier(ratio, penalty="lasso", alpha=0.08)
    for selector in (
        RFE(CatGLMClassifier(ratio), n_features_to_select=2),
        SelectFromModel(lasso, threshold=1e-5),
    ):
        assert selector.fit(x, y).get_support(indices=True).tolist() == [2, 5]


def test_ordinal_coefficients_favor_later_classes(data):
    x = data[["x", "z"]]
    model = CatGLMClassifier("cumulative").fit(x, data.y)
    above = special.expit(x.to_numpy() @ model.coef_.T + model.intercept_)
    np.testing.assert_allclose(1 - model.predict_proba(x).cumsum(axis=1)[:, :-1], above)
    assert model.coef_.shape == (1, 2)
    assert CatGLMClassifier("adjacent", local=["z"]).fit(x, data.y).coef_.shape == (3, 2)


def test_an_ordered_response_in_a_grid_search(back_pain):
    x, y = back_pain.drop(columns="pain"), back_pain.pain
    grid = {"catglmclassifier__ratio": ["cumulative", "sequential"]}
    steps = StandardScaler(), CatGLMClassifier(categories=list(y.cat.categories))
    search = GridSearchCV(make_pipeline(*steps), grid, scoring="neg_log_loss", cv=3).fit(x, y)
    direct = catglm("pain ~ .", back_pain, ratio=search.best_params_["catglmclassifier__ratio"])
    np.testing.assert_allclose(
        search.predict_proba(x), direct.predict()[search.classes_], atol=1e-8
    )


def test_text_and_categorical_columns(data):
    x = data[["x", "g", "z"]].assign(k=pd.Categorical(data.c % 3), flag=data.c > 10)
    model = CatGLMClassifier("adjacent", local=["g"]).fit(x, data.y)
    direct = catglm("y ~ x + local(g) + z + k + flag", x.assign(y=data.y), ratio="adjacent")
    np.testing.assert_allclose(model.predict_proba(x), direct.predict(), atol=1e-7)
    assert model.coef_names_.tolist()[:5] == ["x", "g[a]", "g[b]", "g[c]", "z"]
    np.testing.assert_allclose(model.coef_[:, 1:4].sum(axis=1), 0, atol=1e-12)
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.predict_proba(x[::-1]), model.predict_proba(x)[::-1])
    with pytest.raises(ValueError, match="'new'"):
        model.predict(x.assign(g="new"))
    eta = [model.predict_log_proba(x[:1].assign(g=g))[0, :2] @ [1, -1] for g in "abc"]
    average = model.set_params(unseen="average").predict_log_proba(x[:1].assign(g="new"))
    assert average[0, 0] - average[0, 1] == pytest.approx(
        np.average(eta, weights=x.g.value_counts().sort_index())
    )
    with pytest.raises(ValueError, match="missing values"):
        model.predict(holed := x.assign(x=x.x.where(x.x > 0)))
    with pytest.raises(ValueError, match="missing values"):
        model.fit(holed, data.y)


def test_the_group_lasso_drops_a_whole_column(data):
    x = data[["x"]].assign(noise=(data.c % 5).astype(str).radd("n"))
    model = CatGLMClassifier("cumulative", penalty="group_lasso", alpha=0.05).fit(x, data.y)
    assert (model.coef_[0] != 0).tolist() == [True] + [False] * 5


@pytest.mark.parametrize("options", [{}, {"penalty": "lasso", "alpha": 0.01}])
@pytest.mark.parametrize("encoding", ["dense", "sparse", "frame"])
@pytest.mark.parametrize("ratio", ["reference", "cumulative"])
def test_predictions_ignore_the_spelling_of_levels(data, ratio, encoding, options):
    def predictions(names):
        x = pd.DataFrame({"g": data.g.map(dict(zip("abc", names)))})
        model, new = CatGLMClassifier(ratio, **options), pd.DataFrame({"g": list(names)})
        if encoding != "frame":
            encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=encoding == "sparse")
            model, new.loc[3] = make_pipeline(encoder, model), "new"
        return model.fit(x, data.y).predict_proba(new)

    np.testing.assert_allclose(predictions("abc"), predictions("zbc"), atol=1e-6)


@pytest.mark.parametrize(
    "run",
    [
        lambda model, x, y: cross_val_predict(model, x, y, cv=KFold(3), method="predict_proba"),
        lambda model, x, y: (
            VotingClassifier([("m", model)], voting="soft").fit(x, y).predict_proba(x)
        ),
        lambda model, x, y: BaggingClassifier(model, 2, random_state=0).fit(x, y).predict_proba(x),
        lambda model, x, y: StackingClassifier([("m", model)], cv=KFold(3)).fit(x, y).transform(x),
        lambda model, x, y: (
            CalibratedClassifierCV(model, cv=KFold(3), ensemble=False).fit(x, y).predict_proba(x)
        ),
    ],
)
def test_categories_undo_scikit_learns_recoding(t, run):
    t = t.sample(frac=1, random_state=0)
    expected = run(CatGLMClassifier("cumulative"), t[["g"]], t.y.cat.codes)[:, [2, 0, 1]]
    found = run(CatGLMClassifier("cumulative", categories=LEVELS), t[["g"]], t.y.astype(str))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_labels_whose_order_cannot_be_trusted(t):
    x, ordered = t[["g"]], CatGLMClassifier("cumulative", categories=LEVELS)
    with pytest.raises(ValueError, match=r"categories=list\(y.cat.categories\)"):
        CatGLMClassifier("cumulative").fit(x, t.y)
    with pytest.raises(ValueError, match="alphabetical order"):
        CatGLMClassifier("cumulative").fit(x, t.y.astype(str))
    with pytest.raises(ValueError, match="whole numbers in the right order"):
        ordered.fit(x, t.y.cat.codes)
    with pytest.raises(ValueError, match="cannot be told apart"):
        ordered.fit(x, np.arange(80) % 2)


def test_column_names_reach_the_result():
    pain = datasets.load_back_pain()
    x, codes = pain.drop(columns="pain"), pain.pain.cat.codes
    model = CatGLMClassifier("adjacent", local=["lordosis"], penalty="lasso", unpenalized=[0])
    model.fit(x, codes)
    assert {"length", "lordosis[0]"} < set(model.result_.params.index)
    assert model.result_.mle_settings["unpenalized"] == ("length",)
    assert model.alpha_ == model.result_.alpha > 0


def test_a_pickle_from_0_1_0(back_pain):
    x, y = back_pain.drop(columns="pain"), back_pain.pain
    options = {"ratio": "adjacent", "local": ["lordosis"]}
    new = CatGLMClassifier(categories=list(y.cat.categories), **options).fit(x, y)
    kept = ("result_", "classes_", "n_features_in_", "feature_names_in_")
    old = CatGLMClassifier.__new__(CatGLMClassifier)
    old.__setstate__(options | {name: getattr(new, name) for name in kept})
    np.testing.assert_array_equal(old.predict_proba(x), new.predict_proba(x))
    assert old.get_params()["class_weight"] is None


def test_extras_are_not_imported_until_used():
    code = (
        "import sys; from catglm import *; print({'sklearn', 'matplotlib', 'dask', 'tqdm'} &"
        " set(sys.modules)); sys.modules['sklearn'] = None; from catglm import CatGLMClassifier"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "set()"
    assert 'pip install ".[sklearn]"' in result.stderr
