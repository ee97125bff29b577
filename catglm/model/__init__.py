"""The statsmodels model and results, their summary and their saved form."""
