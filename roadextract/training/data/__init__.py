"""Tiles, crops, augmentation and the held-out split."""
