"""One (ratio, cdf, design) model."""
