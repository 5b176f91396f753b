"""Reading of mask and probability rasters as road probability."""
