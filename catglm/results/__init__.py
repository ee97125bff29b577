"""The statsmodels model and results that every kind of model shares."""
