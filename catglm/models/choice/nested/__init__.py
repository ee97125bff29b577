"""The nested logit, whose alternatives are closer substitutes within a nest."""
