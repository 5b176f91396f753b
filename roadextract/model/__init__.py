"""A model is a directory of weights and a card."""
