"""Scores of a proposal against the truth: pixels, centrelines, APLS and TOPO."""
