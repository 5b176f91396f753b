"""Concurrency, device selection and progress reporting."""
