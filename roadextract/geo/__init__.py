"""Boxes, grids, resampling and ragged arrays."""
