"""Three well-known ways to learn a hash code. Each returns a function from flat rows to bits."""

import numpy as np
from scipy.spatial.distance import cdist


def lsh(X, y, bits, rng):
    """Random hyperplanes through the mean (Charikar, 2002)."""
    mean, planes = X.mean(0), rng.normal(size=(X.shape[1], bits))
    return lambda x: (x - mean) @ planes > 0


def itq(X, y, bits, rng):
    """Principal components, turned to lie near a cube's corners (Gong and Lazebnik, 2011)."""
    mean = X.mean(0)
    axes = np.linalg.svd(X - mean, full_matrices=False)[2][:bits].T
    scores, turn = (X - mean) @ axes, np.linalg.qr(rng.normal(size=(bits, bits)))[0]
    for _ in range(50):
        left, _, right = np.linalg.svd(scores.T @ np.sign(scores @ turn))
        turn = left @ right
    return lambda x: (x - mean) @ axes @ turn > 0


def sdh(X, y, bits, rng, kernel):
    """Supervised discrete hashing (Shen and others, 2015), with the squared loss.

    So that it is a fair rival, the ridge and the kernel's width are those that best predict the
    classes of rows left out. Every training row is an anchor.
    """
    Y, spread = np.eye(y.max() + 1)[y], cdist(X, X, "sqeuclidean").mean()

    def lifted(x, sharpness):
        return np.exp(-sharpness * cdist(x, X, "sqeuclidean") / spread) if kernel else x

    def attempts():
        for sharpness in (0.5, 1, 2, 4) if kernel else (None,):
            F = lifted(X, sharpness)
            left, sizes, right = np.linalg.svd(F - F.mean(0), full_matrices=False)
            for ridge in np.mean(sizes**2) * 10.0 ** np.arange(-5, 2.1, 0.5):
                hat = (left * (sizes**2 / (sizes**2 + ridge))) @ left.T + 1 / len(X)
                error = (((Y - hat @ Y) / (1 - np.diag(hat))[:, None]) ** 2).sum()
                yield error, sharpness, hat, (right.T * (sizes / (sizes**2 + ridge))) @ left.T

    _, sharpness, hat, solver = min(attempts(), key=lambda attempt: attempt[0])
    B = np.sign(rng.normal(size=(len(X), bits)))
    for _ in range(10):
        W = np.linalg.solve(B.T @ B + np.eye(bits), B.T @ Y)
        pull, coupling = Y @ W.T + 1e-5 * hat @ B, W @ W.T
        np.fill_diagonal(coupling, 0)
        for k in np.tile(np.arange(bits), 5):
            B[:, k] = np.where(pull[:, k] > B @ coupling[k], 1, -1)
    mean = lifted(X, sharpness).mean(0)
    return lambda x: (lifted(x, sharpness) - mean) @ (solver @ B) + B.mean(0) > 0
