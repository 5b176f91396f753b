"""Vectors in a plane. The last axis of every array holds x and y."""

import numpy as np

from roadextract.geo.ragged import Floats


def compute_norm(vectors: Floats) -> Floats:
    return np.sqrt(compute_dot(vectors, vectors))  # Lengths here cannot overflow, so `hypot` is unnecessary.


def normalise_vectors(vectors: Floats) -> Floats:
    return vectors / np.maximum(compute_norm(vectors), 1e-9)[..., None]


def compute_dot(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1]


def compute_cross(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def rotate_left(vectors: Floats) -> Floats:
    """Rotate the vectors by 90 degrees, in the positive sense of `compute_angle`."""
    return vectors[..., ::-1] * [-1, 1]


def compute_angle(a: Floats, b: Floats) -> Floats:
    """Return the signed turn from direction `a` to direction `b`, in degrees."""
    return np.degrees(np.arctan2(compute_cross(a, b), compute_dot(a, b)))


def project_onto_segment(xy: Floats, start: Floats, end: Floats) -> Floats:
    """Return the point on each segment nearest to its row of `xy`. Segments must have non-zero length."""
    fraction = compute_dot(xy - start, end - start) / compute_dot(end - start, end - start)
    return start + (end - start) * fraction.clip(0, 1)[..., None]


def compute_crossing_fractions(a: Floats, b: Floats) -> Floats:
    """Return the line intersection of (n, 2, 2) segments as a fraction along each; NaN if parallel."""
    step_a, step_b, offset = a[:, 1] - a[:, 0], b[:, 1] - b[:, 0], b[:, 0] - a[:, 0]
    determinant = compute_cross(step_a, step_b)
    numerators = np.column_stack([compute_cross(offset, step_b), compute_cross(offset, step_a)])
    return numerators / np.where(determinant == 0, np.nan, determinant)[:, None]
