"""Well-known ways to learn a hash code. Each returns a function from flat rows to bits."""

import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics.pairwise import euclidean_distances

from ibpzoo.models.supervision.basis import project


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
    classes of rows left out. Up to 1,000 training rows are anchors.
    """
    Y, anchors = np.eye(y.max() + 1)[y], X[np.sort(rng.permutation(len(X))[:1000])]
    spread = euclidean_distances(anchors, squared=True).mean()

    def lifted(x, sharpness):
        return (
            np.exp(-sharpness * euclidean_distances(x, anchors, squared=True) / spread)
            if kernel
            else x
        )

    def attempts():
        for sharpness in (0.5, 1, 2, 4) if kernel else (None,):
            F = lifted(X, sharpness)
            F = F - F.mean(0)
            squares, axes = np.linalg.eigh(F.T @ F)
            F, squares = F @ axes, squares.clip(0)
            products, entries = F.T @ Y, F**2
            for ridge in squares.sum() / min(F.shape) * 10.0 ** np.arange(-5, 2.1, 0.5):
                made = F @ (products / (squares + ridge)[:, None]) + Y.mean(0)
                own = entries @ (1 / (squares + ridge)) + 1 / len(X)
                yield (
                    (((Y - made) / (1 - own)[:, None]) ** 2).sum(),
                    sharpness,
                    F,
                    axes,
                    squares + ridge,
                )

    _, sharpness, F, axes, sizes = min(attempts(), key=lambda attempt: attempt[0])

    def solved(B):
        return F.T @ B / sizes[:, None]

    B = np.sign(rng.normal(size=(len(X), bits)))
    for _ in range(10):
        W = np.linalg.solve(B.T @ B + np.eye(bits), B.T @ Y)
        pull, coupling = Y @ W.T + 1e-5 * (F @ solved(B) + B.mean(0)), W @ W.T
        np.fill_diagonal(coupling, 0)
        for k in np.tile(np.arange(bits), 5):
            B[:, k] = np.where(pull[:, k] > B @ coupling[k], 1, -1)
    mean, weights = lifted(X, sharpness).mean(0), axes @ solved(B)
    return lambda x: (lifted(x, sharpness) - mean) @ weights + B.mean(0) > 0


def classifier(X, y, basis):
    """A ridge classifier's label as the code (Sablayrolles and others, 2017), on a fit's features.

    Its ridge is the best for rows left out.
    """
    model = RidgeClassifierCV(4.0 ** np.arange(-5, 3)).fit(project(basis, X), y)
    return lambda x: model.predict(project(basis, x))[:, None] == model.classes_
