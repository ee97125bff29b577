"""Dask data frames, and a scikit-learn estimator. Neither library is imported until it is used."""
