import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from catglm import CatGLMClassifier, catglm, datasets


# scikit-learn's toy data are separable, and some of its checks set off its own warnings.
@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([CatGLMClassifier()])
def test_estimator_contract(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
def test_agrees_with_logistic_regression(data):
    x, y = data[["x", "z"]], data.y.astype(str)
    peer = LogisticRegression(C=1e12, tol=1e-10, max_iter=1000).fit(x, y, data.w)
    np.testing.assert_allclose(
        CatGLMClassifier().fit(x, y, data.w).predict_proba(x), peer.predict_proba(x), atol=1e-5
    )


def test_an_ordered_response_in_a_grid_search(back_pain):
    x, y = back_pain.drop(columns="pain"), back_pain.pain
    grid = {"catglmclassifier__ratio": ["cumulative", "sequential"]}
    search = GridSearchCV(
        make_pipeline(StandardScaler(), CatGLMClassifier()), grid, scoring="neg_log_loss", cv=3
    ).fit(x, y)
    direct = catglm("pain ~ .", back_pain, ratio=search.best_params_["catglmclassifier__ratio"])
    np.testing.assert_allclose(
        search.predict_proba(x), direct.predict()[search.classes_], atol=1e-8
    )


def test_extras_are_not_imported_until_used():
    code = (
        "import sys; from catglm import *; print({'sklearn', 'matplotlib', 'dask', 'tqdm'} &"
        " set(sys.modules)); sys.modules['sklearn'] = None; from catglm import CatGLMClassifier"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "set()"
    assert 'pip install ".[sklearn]"' in result.stderr


def test_column_names_and_recoded_classes():
    pain = datasets.load_back_pain()
    x, codes = pain.drop(columns="pain"), pain.pain.cat.codes
    model = CatGLMClassifier("adjacent", local=["lordosis"]).fit(x, codes)
    assert {"length", "lordosis[0]"} < set(model.result_.params.index)
    with pytest.raises(ValueError, match="whole numbers in the right order"):
        CatGLMClassifier("adjacent", categories=list(pain.pain.cat.categories)).fit(x, codes)
