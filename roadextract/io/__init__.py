"""Raster and vector input, and file names that are safe to log and store."""
