"""How the estimates vary: sandwiches, survey designs and resampling."""
