"""Nested and mixed logits, beside mlogit and xlogit."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special
from workloads import Workload

from catglm import choice_glm

NAMES = [f"x{i}" for i in range(1, 7)]
SUM = " + ".join(NAMES)
NESTS = {"low": ["a", "b", "c"], "high": ["d", "e", "f"]}


def long_frame(x, chosen):
    n, size, _ = x.shape
    return pd.DataFrame(x.reshape(n * size, -1), columns=NAMES).assign(
        case=np.repeat(np.arange(n), size),
        alt=np.tile(list("abcdef"[:size]), n),
        y=(chosen[:, None] == np.arange(size)).ravel().astype(int),
    )


def nested_choices(n=20_000, seed=5):
    rng = np.random.default_rng(seed)
    x, scales = rng.normal(size=(n, 6, 6)), np.array([0.5, 0.8])[:, None]
    within = (x @ rng.normal(0, 0.5, 6) + rng.normal(0, 0.3, 6)).reshape(n, 2, 3) / scales
    inclusive = special.logsumexp(within, axis=2, keepdims=True)
    logs = (within + (scales - 1) * inclusive).reshape(n, 6)
    return long_frame(x, (logs + rng.gumbel(size=(n, 6))).argmax(axis=1))


def panel_choices(people=350, tasks=12, seed=6):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(people * tasks, 4, 6))
    tastes = rng.normal(rng.normal(0, 0.8, 6), rng.uniform(0.4, 1.0, 6), (people, 6))
    utility = np.einsum("njk,nk->nj", x, tastes.repeat(tasks, axis=0))
    data = long_frame(x, (utility + rng.gumbel(size=utility.shape)).argmax(axis=1))
    return data.assign(person=data.case // tasks)


def xlogit_mixed(data):
    from xlogit import MixedLogit

    model = MixedLogit()
    random = dict.fromkeys(NAMES, "n")
    model.fit(
        data[NAMES], data.y, NAMES, data.alt, data.case, random,
        panels=data.person, n_draws=600, random_state=0, verbose=0,
    )  # fmt: skip
    return lambda: model.loglikelihood


WORKLOADS = [
    Workload(
        "nested logit, 20,000 cases x 6 alternatives x 6 attributes",
        nested_choices,
        partial(choice_glm, f"y ~ {SUM}", case="case", alternative="alt", nests=NESTS),
        {
            "mlogit": f"mlogit(y ~ {SUM}, data = d, idx = c('case', 'alt'),"
            " nests = list(low = c('a', 'b', 'c'), high = c('d', 'e', 'f')))"
        },
    ),
    Workload(
        "mixed logit, 350 people x 12 tasks x 4, 6 normals, 600 draws",
        panel_choices,
        partial(
            choice_glm,
            f"y ~ 0 + {SUM}",
            case="case",
            alternative="alt",
            random=dict.fromkeys(NAMES, "normal"),
            panel="person",
            draws=600,
        ),
        python_peers={"xlogit": xlogit_mixed},
        llf_tolerance=1e-2,
    ),
]
