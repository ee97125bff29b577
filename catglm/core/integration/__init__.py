"""Likelihoods that integrate over normal effects shared by groups of rows."""
