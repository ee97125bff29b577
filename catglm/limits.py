"""Sizes past which input is refused at once. Each is far above real use."""

FORMULA_CHARACTERS = 200_000
NESTING = 50
INTERACTION_ORDER = 10
# Not counting the intercepts of a cumulative model without local terms, which are cheap.
PARAMETERS = 5_000
DESIGN_CELLS = 2_000_000_000
CATEGORIES = 100_000
# Every row's work grows with the number of categories, or with its square.
CATEGORIES_LINEAR = 2_000
CATEGORIES_QUADRATIC = 500
TREE_DEPTH = 100
