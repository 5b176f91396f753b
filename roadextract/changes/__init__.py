"""Change detection between two road networks: matching, splitting, snapping and ranking."""
