"""The objective, the solver that climbs it, and the verdict on where it stops."""
