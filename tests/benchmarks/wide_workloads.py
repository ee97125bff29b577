"""Models with large factors, and their peers."""

import numpy as np
import pandas as pd
from workloads import Workload, covariates, cut, fit, terms


def risk_grades(n=30_000, n_postcodes=800, p=20, n_categories=5, n_separated=3, seed=5):
    """An ordinal grade with two factors. A few rare postcodes have only the lowest grade."""
    rng = np.random.default_rng(seed)
    data = covariates(n, p, rng)
    latent = data.to_numpy() @ rng.normal(0, 0.25, p) + rng.logistic(size=n)
    postcode, industry = rng.integers(n_postcodes - n_separated, size=n), rng.integers(40, size=n)
    latent += rng.normal(0, 0.5, n_postcodes)[postcode] + rng.normal(0, 0.5, 40)[industry]
    y = cut(latent, n_categories)
    rare = np.flatnonzero(y == 1)[: 3 * n_separated]
    postcode[rare] = n_postcodes - 1 - np.arange(len(rare)) // 3
    return data.assign(
        postcode=pd.Series(postcode).map("p{:05}".format),
        industry=pd.Series(industry).map("i{:02}".format),
        y=y,
    )


def sparse_pipeline(data):
    """scikit-learn's default ridge multinomial: no standard errors, and no verdict."""
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    x = data.drop(columns="y")
    encode = make_column_transformer(
        (OneHotEncoder(), ["postcode", "industry"]), remainder=StandardScaler()
    )
    pipeline = make_pipeline(encode, LogisticRegression(max_iter=1000)).fit(x, data.y)
    return lambda: pipeline.predict_log_proba(x)[np.arange(len(x)), data.y - 1].sum()


GRADES = f"y ~ postcode + industry + {terms(1, 20)}"

WORKLOADS = [
    Workload(
        "30,000 rows, factors of 800 and 40 levels, 20 numbers, 3 levels separated",
        risk_grades,
        fit(GRADES),
        python_peers={"scikit-learn sparse pipeline": sparse_pipeline},
        llf_tolerance=0.05,  # The peer fits a ridge multinomial, which is another model.
    ),
]
