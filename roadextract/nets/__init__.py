"""Torch modules from RGB in [0, 1] to logits, with no geospatial or file dependencies."""
