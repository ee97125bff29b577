"""Models of a choice among alternatives, on long data."""
