"""Writers for a run's output files."""
