import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from oracle import simulated

from catglm import SeparationWarning, catglm, choice_glm, compare, load, lr_test
from catglm.formula.partitions import PartitionedRows, _unchanged, _usable_rows

pytestmark = [
    # Some tests choose the synchronous scheduler while the module's cluster is up.
    pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler"),
    pytest.mark.xdist_group("dask"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_port": 0,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def frames(client):
    """The same rows in memory and in partitions, of which one is empty and most lack a level."""
    rows = simulated(1200).sort_values(["g", "y"]).reset_index(drop=True)
    rows.loc[[5, 700], "x"] = np.nan
    rows["year"] = (2000 + 10 * rows.z).round()
    parts = [rows[:60], rows[:0], rows[60:500], rows[500:]]
    return rows, dd.from_delayed([dask.delayed(part) for part in parts], meta=rows[:0])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ center(x) + bs(z, df=4) + local(g)", {"freq_weights": "w"}),
        (
            "y ~ standardize(x) + year + I(year**2) + C(w)",
            {"scale": "g", "cdf": "normal", "offset": "z"},
        ),
        ("I(z > z.median()) ~ I((x - x.mean()) ** 2) + C(g, levels=g.unique()[::-1])", {}),
        ("y ~ x + g", {"ratio": "reference", "sampling_weights": "w"}),
        (
            "y ~ x + g",
            {
                "tree": "(0, (1, 2, 3))",
                "cov_type": "cluster",
                "cov_kwds": {"groups": "c", "strata": "w"},
            },
        ),
    ],
)
def test_the_same_estimates_as_in_memory(frames, formula, options):
    rows, partitioned = frames
    ours, local = (
        catglm(formula, data, **{"ratio": "cumulative", **options}) for data in (partitioned, rows)
    )
    pd.testing.assert_frame_equal(ours.summary_frame(), local.summary_frame(), rtol=1e-5, atol=1e-7)
    assert (ours.llf, ours.llnull, ours.nobs) == pytest.approx(
        (local.llf, local.llnull, local.nobs)
    )
    for lazy, expected in (
        (ours.predict(partitioned), local.predict(rows)),
        (ours.predict(), local.predict()),
    ):
        assert isinstance(lazy, dd.DataFrame)
        pd.testing.assert_frame_equal(lazy.compute(), expected, atol=1e-7)


def test_tools_that_need_only_sums(frames, tmp_path):
    rows, partitioned = frames
    ours, local = (catglm("y ~ x + g", data, ratio="cumulative") for data in (partitioned, rows))
    pd.testing.assert_frame_equal(ours.anova(), local.anova(), atol=1e-7)
    assert lr_test(catglm("y ~ x", partitioned, ratio="cumulative"), ours).pvalue == pytest.approx(
        local.anova().pvalue["g"]
    )
    np.testing.assert_allclose(ours.clustered("c").bse, local.clustered("c").bse)
    ours.save(tmp_path / "fit")
    np.testing.assert_allclose(load(tmp_path / "fit").predict(rows), local.predict(rows))
    with pytest.warns(SeparationWarning, match="by d"):
        catglm(
            "y ~ x + d",
            partitioned.assign(d=(partitioned.y == 0) & (partitioned.c == 1)),
            ratio="cumulative",
        )


def test_a_worker_can_be_restarted_in_mid_fit(frames, client, monkeypatch):
    rows, partitioned = frames
    total, passes = PartitionedRows.total, []

    def interrupted(self, *arguments):
        passes.append(None)
        if len(passes) == 3:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            client.restart_workers([holder])
        return total(self, *arguments)

    monkeypatch.setattr(PartitionedRows, "total", interrupted)
    fit = catglm("y ~ x + g", partitioned, ratio="adjacent")
    assert len(passes) > 3
    np.testing.assert_allclose(fit.params, catglm("y ~ x + g", rows, ratio="adjacent").params)


def test_what_cannot_work_is_refused(frames):
    rows, partitioned = frames
    fit = catglm("y ~ x", partitioned, ratio="cumulative")
    for call in (
        fit.get_margeff,
        fit.residuals,
        lambda: fit.get_prediction(partitioned),
        lambda: fit.prediction_scores(partitioned),
        lambda: compare("y ~ x", partitioned),
        lambda: choice_glm("y ~ x", partitioned, case="c", alternative="g"),
        lambda: catglm("y ~ I(x.rank())", partitioned, ratio="cumulative"),
        lambda: catglm("y ~ x", partitioned, ratio="cumulative", freq_weights=rows.w),
    ):
        with pytest.raises(ValueError, match="Dask DataFrame"):
            call()


@pytest.mark.parametrize(
    "formula",
    [
        "I(x.rank() > 99) ~ z",
        "y ~ x.groupby(site).transform('mean')",
        "y ~ pd.cut(x, 9)",
    ],
)
def test_nothing_is_computed_from_one_partitions_share(client, formula):
    partitioned = dd.from_pandas(
        simulated(400).assign(site=lambda d: d.index // 100), npartitions=4
    )
    with pytest.raises(ValueError, match="depends on other rows"):
        catglm(formula, partitioned, ratio="cumulative")


def test_a_subpopulation_keeps_clusters_from_other_partitions(frames):
    design = {"cov_type": "cluster", "cov_kwds": {"groups": "c", "strata": "h"}}
    expected, found = (
        catglm(
            "y ~ z",
            d.assign(h=d.c % 5, w=d.w * (d.c < 12)),
            ratio="cumulative",
            sampling_weights="w",
            **design,
        )
        for d in frames
    )
    np.testing.assert_allclose(found.bse, expected.bse, rtol=1e-6)


def test_each_partition_is_computed_once(data):
    calls = []

    def drawn(part):
        calls.append(len(part))
        return part.sample(frac=0.5, random_state=len(calls))

    partitioned = dd.from_pandas(data, npartitions=3).map_partitions(drawn, meta=data[:0])
    with dask.config.set(scheduler="synchronous"):
        fit = catglm("y ~ center(x) + I(z / z.max()) + g", partitioned, cov_type="HC0")
        used = data.loc[fit.predict().compute().index]
    assert len(calls) == 3
    assert fit.llf == pytest.approx(catglm("y ~ x + z + g", used).llf)


def test_rows_that_repeat_are_merged_and_blocks_are_joined():
    rows = simulated(40_000)
    with dask.config.set(scheduler="synchronous"):
        for formula, most_rows in (("y ~ g + w", 72), ("y ~ g + x", 40_000)):
            fit = catglm(formula, dd.from_pandas(rows, npartitions=2), ratio="cumulative")
            assert len(fit.model.source) == most_rows
            assert fit.llf == pytest.approx(catglm(formula, rows, ratio="cumulative").llf, 1e-10)


def test_a_partition_that_comes_back_changed_is_refused(data):
    gatherer = catglm("y ~ x", data).model.specification.gatherer
    before, after = (
        gatherer.with_outcome(_usable_rows(gatherer, ["y"], d)) for d in (data, data[1:])
    )
    assert _unchanged(gatherer.summarize(before), before) is before
    with pytest.raises(ValueError, match="came out differently"):
        _unchanged(gatherer.summarize(before), after)


def test_a_group_is_never_cut_into_blocks():
    rows = simulated(17_000).assign(id=lambda d: d.index % 50)
    rows["y"] = (rows.y + rows.id % 2) // 2
    options = {"ratio": "cumulative", "quadrature": 1}
    with dask.config.set(scheduler="synchronous"):
        fit = catglm("y ~ x + (1 | id)", dd.from_pandas(rows, npartitions=1), **options)
    assert fit.llf == pytest.approx(catglm("y ~ x + (1 | id)", rows, **options).llf)
