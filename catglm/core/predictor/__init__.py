"""From columns and parameters to eta, and its derivative Z."""
