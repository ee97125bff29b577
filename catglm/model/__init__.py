"""The statsmodels model and results, their summary and their saved form."""

# Importing this registers plain and choice models with the loader.
from catglm.model import codecs

__all__ = ["codecs"]
