import pandas as pd
import pytest

from catglm import datasets


@pytest.mark.parametrize("name", datasets.__all__)
def test_no_label_is_lost_and_each_call_gives_a_fresh_copy(name):
    rows = getattr(datasets, name)()
    assert rows.notna().all(axis=None)
    rows.drop(rows.index, inplace=True)
    assert len(getattr(datasets, name)())


def test_the_trial_has_its_published_sizes():
    trial = datasets.load_schizophrenia()
    assert trial.groupby("arm", observed=True).patient.nunique().tolist() == [108, 329]
    assert pd.cut(trial.score, [0, 2.4, 4.4, 5.4, 7]).cat.codes.equals(trial.severity.cat.codes)


def test_the_survey_has_its_published_sizes():
    survey = datasets.load_canada_survey()
    assert survey.religion.value_counts(sort=False).tolist() == [607, 315, 714, 595]
    assert survey.household.is_unique
