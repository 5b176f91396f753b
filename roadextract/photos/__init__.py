"""Semantic segmentation of street-level photos."""
