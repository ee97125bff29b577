"""How well a fit agrees with data."""
