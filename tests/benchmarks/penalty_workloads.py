"""Lasso paths, beside glmnet's."""

import numpy as np
from workloads import covariates, cut


def sparse_nominal(n, p, n_categories=5, n_used=20, seed=5):
    rng = np.random.default_rng(seed)
    data = covariates(n, p, rng)
    used = data.iloc[:, rng.choice(p, n_used, replace=False)].to_numpy()
    utility = used @ rng.normal(0, 0.4, (n_used, n_categories))
    return data.assign(y=(utility + rng.gumbel(size=utility.shape)).argmax(axis=1) + 1)


def sparse_ordinal(n=5_000, p=200, n_categories=5, n_used=20, seed=6):
    rng = np.random.default_rng(seed)
    data = covariates(n, p, rng)
    used = data.iloc[:, rng.choice(p, n_used, replace=False)].to_numpy()
    latent = used @ rng.normal(0, 0.4, n_used) + rng.logistic(size=n)
    return data.assign(y=cut(latent, n_categories))
