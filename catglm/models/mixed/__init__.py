"""Models with normal random effects for groups of rows."""
