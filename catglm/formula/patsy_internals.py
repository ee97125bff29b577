"""The parts of patsy that it does not export. A contract test guards each."""

from patsy.contrasts import code_contrast_matrix
from patsy.parse_formula import parse_formula
from patsy.redundancy import pick_contrasts_for_term
from patsy.tokens import python_tokenize

__all__ = ["code_contrast_matrix", "parse_formula", "pick_contrasts_for_term", "python_tokenize"]
