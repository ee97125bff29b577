"""Tests and intervals for the parameters."""
