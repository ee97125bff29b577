"""Sizes past which input is refused at once. Each is far above real use."""

FORMULA_CHARACTERS = 200_000
NESTING = 50
INTERACTION_ORDER = 10
# With a covariance, whose root takes 200 MB at this size. The intercepts of a cumulative or
# sequential model without local terms are cheap, and count only through their border.
PARAMETERS = 5_000
BORDER_CELLS = PARAMETERS**2
# A lasso or ridge forms no square matrix of all its parameters.
PENALIZED_PARAMETERS = 5_000_000
COLUMNS = 1_000_000
# The numbers that X may store beyond one for each value that it is made from: 4 GB.
DESIGN_CELLS = 500_000_000
CATEGORIES = 100_000
# Every row's work grows with the number of categories, or with its square.
CATEGORIES_LINEAR = 2_000
CATEGORIES_QUADRATIC = 500
TREE_DEPTH = 100
