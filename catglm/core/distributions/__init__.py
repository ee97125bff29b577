"""The cdfs and the ratios. Neither knows the other."""
