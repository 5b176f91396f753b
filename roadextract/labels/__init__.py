"""Labelled imagery as people keep it, for training and for scoring."""
