"""Normalisation of embeddings, and distances between them."""

import numpy as np


def l2_normalize(vectors: np.ndarray) -> np.ndarray:
    """Scales `[..., D]` to unit length along the last axis. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def compute_squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns the squared Euclidean distances `[N, M]` between `[N, D]` and `[M, D]`."""
    distances = rows @ others.T
    distances *= -2
    distances += np.vecdot(rows, rows)[:, None]
    distances += np.vecdot(others, others)
    return distances


def softmax(logits: np.ndarray) -> np.ndarray:
    """Along the last axis. SciPy's takes longer to import than a small enrolment runs."""
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)
