"""The mixed logit, whose coefficients differ between people."""
