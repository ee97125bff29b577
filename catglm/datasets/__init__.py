"""Small public data sets, with their categories in order."""

from __future__ import annotations

from importlib import resources

import pandas as pd

__all__ = [
    "load_back_pain",
    "load_canada_survey",
    "load_housing",
    "load_pneumo",
    "load_schizophrenia",
    "load_travel",
    "load_wine",
]


def _read(name: str, **dtypes: str | pd.CategoricalDtype) -> pd.DataFrame:
    with resources.files(__name__).joinpath(f"{name}.csv").open(encoding="utf-8") as file:
        return pd.read_csv(file).astype(dtypes)


def _ordered(*labels: str | int) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(labels, ordered=True)


def load_back_pain() -> pd.DataFrame:
    """Load the progress of 101 patients with back pain, three weeks after treatment.

    Returns
    -------
    DataFrame
        `pain`, from worse to complete relief, and three scores: the `length` of the previous
        attack (1, 2), `pain_change` (1 to 3) and `lordosis` (1, 2).

    References
    ----------
    Doran and Newell (1975), as tabulated by Anderson (1984).
    """
    return _read(
        "back_pain", pain=_ordered("worse", "same", "slight", "moderate", "marked", "complete")
    )


def load_wine() -> pd.DataFrame:
    """Load 72 ratings of the bitterness of wine.

    Returns
    -------
    DataFrame
        `rating` (1 to 5, ordered), `temp` (cold, warm), skin `contact` (no, yes) and `judge`.

    References
    ----------
    Randall (1989).
    """
    return _read("wine", rating=_ordered(1, 2, 3, 4, 5), temp="category", contact="category")


def load_housing() -> pd.DataFrame:
    """Load the satisfaction of 1,681 Copenhagen householders, as 72 rows with frequencies.

    Returns
    -------
    DataFrame
        Satisfaction `Sat`, influence on the management `Infl`, `Type` of housing, contact with
        other residents `Cont`, and the count `Freq`.

    References
    ----------
    Madsen (1976).
    """
    levels = _ordered("Low", "Medium", "High")
    kinds = pd.CategoricalDtype(["Tower", "Apartment", "Atrium", "Terrace"])
    return _read("housing", Sat=levels, Infl=levels, Type=kinds, Cont=_ordered("Low", "High"))


def load_pneumo() -> pd.DataFrame:
    """Load the severity of pneumoconiosis in 371 coal miners, as 8 rows of counts.

    Returns
    -------
    DataFrame
        `years` of exposure, and the counts `normal`, `mild` and `severe`.

    References
    ----------
    Ashford (1959).
    """
    return _read("pneumo")


def load_travel() -> pd.DataFrame:
    """Load 210 travellers' choices among four modes, with a row for each traveller and mode.

    Returns
    -------
    DataFrame
        `individual`, `mode` and `choice`; each mode's waiting time `ttme`, cost `invc`, travel
        time `invt` and generalized cost `gc`; household income `hinc` and party size `psize`.

    References
    ----------
    Greene and Hensher's mode choice study, as distributed with statsmodels.
    """
    return _read("travel", mode=pd.CategoricalDtype(["air", "train", "bus", "car"]))


def load_schizophrenia() -> pd.DataFrame:
    """Load a trial of antipsychotic drugs: 1,603 ratings of 437 patients over six weeks.

    Returns
    -------
    DataFrame
        `patient`; `arm` (placebo, drug); `week` (0, 1, 3 and 6, with a few visits between);
        `score`, the severity of illness from 1 to 7; and `severity`, that score in four ordered
        bands: normal (or borderline), mild (or moderate), marked and severe.

    References
    ----------
    The NIMH Schizophrenia Collaborative Study, in Hedeker and Gibbons (2006), as distributed with
    R's lme4.
    """
    return _read(
        "schizophrenia",
        arm=pd.CategoricalDtype(["placebo", "drug"]),
        severity=_ordered("normal", "mild", "marked", "severe"),
    )


def load_canada_survey() -> pd.DataFrame:
    """Load 2,231 answers to the 2011 Canadian Election Study, a sample stratified by province.

    Returns
    -------
    DataFrame
        The design: `household`, `province`, its adult `population`, and the sampling `weight`.
        The answers: `gender`, `education`, `area` (rural, urban), the importance of `religion`
        (not, not very, somewhat, very), and whether to `ban_abortion` (no, yes).

    References
    ----------
    Fournier, Cutler, Soroka and Stolle (2013), and the Institute for Social Research at York
    University, as extracted in R's carData.
    """
    schooling = ("less than high school", "high school", "some post-secondary")
    return _read(
        "canada_survey",
        education=_ordered(*schooling, "college", "bachelor's", "graduate"),
        religion=_ordered("not", "not very", "somewhat", "very"),
        **dict.fromkeys(["province", "gender", "area", "ban_abortion"], "category"),
    )
