"""Scoring a model or a file against the truth."""
