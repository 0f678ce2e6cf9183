"""``IBP(Counts())`` on mutational signatures and single cells, beside the usual tools.

python -m benchmarks.counts discovery FILE.npz ... [--seeds 0 1 2]
python -m benchmarks.counts rivals FILE.npz ... [--seeds 0 1 2] [--analyzer PYTHON]
python -m benchmarks.counts attribution FILE.npz ... --catalogue PCAWG.npz [--seeds 0 1 2]
python -m benchmarks.counts withheld FILE.npz ... --catalogue PCAWG.npz [--seeds 0 1 2]
python -m benchmarks.counts tumours PCAWG.npz [--cancer Breast] [--seeds 0 1 2]
python -m benchmarks.counts cells PBMC.npz [--seeds 0 1 2]
python -m benchmarks.counts planted [--seeds 0 1 2]
python -m benchmarks.counts rows [--rows 3000 30000]

A file of signatures holds the counts ``X``, the true or published ``signatures``, their ``names``
and each row's ``exposures``. One of cells holds a CSR matrix and their ``labels``. ``--analyzer``
is a Python that has SignatureAnalyzer, which needs an older NumPy than ours.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse
from scipy.optimize import nnls
from sklearn.decomposition import NMF
from sklearn.metrics import normalized_mutual_info_score

import ibpzoo as ibp

from . import planted_counts as truth
from .measuring import apart, peak

BREAST = "SBS1", "SBS2", "SBS3", "SBS5", "SBS8", "SBS13", "SBS17b", "SBS18"

UNLIKE = 0.8
"""A decoy has under this cosine with every true signature."""

RESTARTS = 3
"""A rival keeps the best of this many runs, by its own objective."""

ANALYZER = """
import sys, numpy, pandas, torch
from signatureanalyzer.bnmf import ardnmf
X, runs = pandas.DataFrame(numpy.load(sys.argv[1]).T).rename(index=str, columns=str), []
for restart in range(int(sys.argv[3])):
    seed = 100 * int(sys.argv[2]) + restart
    torch.manual_seed(seed), numpy.random.seed(seed)
    runs.append(ardnmf(X, cuda_int=None, verbose=False))
best = min(runs, key=lambda run: float(run["objective"]))
numpy.save(sys.argv[1], best["Wraw"].reindex(X.index).fillna(0).to_numpy().T)
"""

PLANTED = {
    "rare": {"rows": 600, "usage": np.geomspace(0.8, 0.015, 15)},
    "totals": {"rows": 500, "usage": np.geomspace(0.6, 0.1, 8), "totals": (10, 1e6)},
    "flat": {"rows": 400, "usage": np.geomspace(0.7, 0.1, 8), "sparsity": 2.0},
    "poisson": {"rows": 300, "usage": np.geomspace(0.6, 0.1, 6), "size": 1e7},
    "small": {"rows": 40, "usage": np.full(4, 0.5), "columns": 24},
    "topics": {
        "rows": 1000,
        "usage": np.full(10, 0.15),
        "columns": 500,
        "totals": (20, 200),
        "sparsity": 0.05,
    },
}


def timed_fit(X, seed, known=None):
    began = time.perf_counter()
    fit = ibp.fit(ibp.IBP(ibp.Counts(known=known)), X, seed=seed, progress=False)
    return fit, f"{time.perf_counter() - began:.0f} s, {'' if fit.converged else 'not '}converged"


def say_discovery(lead, found, true, exposures, more):
    hits, false, f1 = truth.discovery(found, true, exposures)
    print(f"{lead}: {hits} true, {false} false, F1 {f1:.3f}; {more}", flush=True)


def kl_nmf(X, rank, seed):
    """The exposures and features of KL-NMF, from the best of some starts."""
    runs = []
    for start in range(RESTARTS):
        settings = {"solver": "mu", "beta_loss": "kullback-leibler", "max_iter": 2000, "tol": 1e-5}
        nmf = NMF(
            rank, init="random" if start else "nndsvda", random_state=seed + start, **settings
        )
        runs.append((nmf.fit_transform(X), nmf))
    weights, best = min(runs, key=lambda run: run[1].reconstruction_err_)
    return weights * best.components_.sum(1), best.components_


def discovery(data, name, seed, options):
    fit, cost = timed_fit(data["X"], seed)
    say_discovery(name, fit.features, data["signatures"], data["exposures"], cost)


def rivals(data, name, seed, options):
    X, true = data["X"].astype(float), (data["signatures"], data["exposures"])
    # Without the scaling, which SigProfiler also does, a few huge rows take most of the features.
    totals = X.sum(1, keepdims=True)
    capped = X * (np.quantile(totals, 0.9) / totals).clip(max=1)
    for label, counts in ("", X), (", large rows scaled down", capped):
        began = time.perf_counter()
        found = kl_nmf(counts, len(true[0]), seed)[1]
        say_discovery(
            f"{name}, KL-NMF{label}", found, *true, f"{time.perf_counter() - began:.0f} s"
        )
    if options.analyzer:
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder, "X.npy"), X)
            began = time.perf_counter()
            command = [options.analyzer, "-c", ANALYZER, path, str(seed), str(options.restarts)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            seconds = f"{time.perf_counter() - began:.0f} s"
            say_discovery(f"{name}, SignatureAnalyzer", np.load(path), *true, seconds)


def with_decoys(data, seed, options):
    """The true signatures among as many unlike decoys, shuffled, and which rows have each."""
    true, catalogue = data["signatures"], np.load(options.catalogue)["signatures"]
    rng = np.random.default_rng(seed)
    decoys = rng.permutation(catalogue[truth.cosines(catalogue, true).max(1) < UNLIKE])[: len(true)]
    present = np.pad(data["exposures"] > 0, ((0, 0), (0, len(decoys))))
    order = rng.permutation(present.shape[1])
    return np.r_[true, decoys][order], present[:, order]


def attribution(data, name, seed, options):
    X = data["X"]
    known, present = with_decoys(data, seed, options)
    fit, cost = timed_fit(X, seed, known)
    ours = truth.presence_f1(fit.codes.values[:, : len(known)] > 0.5, present)
    counts = np.array([nnls(known.T, row)[0] for row in X.astype(float)])
    shares = counts / counts.sum(1, keepdims=True)
    cuts = [shares > cut for cut in np.geomspace(1e-3, 0.3, 60)]
    cuts += [counts > cut for cut in np.geomspace(1, 3000, 60)]
    best = max(truth.presence_f1(said, present) for said in cuts)
    new = fit.n_features - len(known)
    print(
        f"{name}: of {len(known)}, F1 {ours:.3f} and {new} new; NNLS {best:.3f}; {cost}", flush=True
    )


def withheld(data, name, seed, options):
    """Each seed withholds another of the signatures that a fifth of the rows have."""
    known = with_decoys(data, seed, options)[0]
    common = data["signatures"][(data["exposures"] > 0).mean(0) > 0.2]
    hidden = common[2 * seed % len(common)][None]
    known = np.delete(known, truth.cosines(known, hidden).argmax(), 0)
    fit, cost = timed_fit(data["X"], seed, known)
    label = data["names"][truth.cosines(data["signatures"], hidden).argmax()]
    similarity = truth.cosines(fit.features[len(known) :], hidden).ravel().round(3)
    print(f"{name}: {label} withheld; the new ones' cosines are {similarity}; {cost}", flush=True)


def tumours(data, name, seed, options):
    rows = np.char.startswith(data["rows"], options.cancer)
    fit, cost = timed_fit(data["X"][rows], seed)
    names = data["names"]
    wanted = np.isin(names, BREAST) | (options.cancer != "Breast")
    found = names[wanted][np.sort(truth.matches(fit.features, data["signatures"][wanted])[1])]
    print(
        f"{name}: {rows.sum()} tumours, {fit.n_features} features, {len(found)} of {wanted.sum()} "
        f"published: {' '.join(found)}; {cost}",
        flush=True,
    )


def cells(data, name, seed, options):
    X = scipy.sparse.csr_array((data["data"], data["indices"], data["indptr"]), data["shape"])

    def information(exposures):
        return normalized_mutual_info_score(data["labels"], np.argmax(exposures, 1))

    if options.nmf:
        for rank in 5, 10, 15:
            settings = {"solver": "mu", "beta_loss": "kullback-leibler", "max_iter": 400}
            nmf = NMF(rank, init="nndsvda", random_state=seed, **settings)
            exposures = nmf.fit_transform(X.astype(np.float32).toarray()) * nmf.components_.sum(1)
            print(f"{name}: KL-NMF of rank {rank}: {information(exposures):.3f}", flush=True)
        return
    fit, cost = timed_fit(X, seed)
    result = information(fit.amplitudes.values)
    print(f"{name}: {fit.n_features} programs, mutual information {result:.3f}; {cost}", flush=True)


def planted(seed):
    for name, settings in PLANTED.items():
        X, features, exposures = truth.planted_counts(np.random.default_rng(seed), **settings)
        fit, cost = timed_fit(X, seed)
        left, right = truth.matches(fit.features, features)
        low, high = (fit.exposures()[end].values[:, left] for end in ("low", "high"))
        true = exposures[:, right]
        covered = ((low <= true) & (true <= high))[true > 0].mean()
        presence = truth.presence_f1(fit.codes.values[:, left] > 0.5, true > 0)
        more = f"presence {presence:.3f}; intervals cover {covered:.0%}; {cost}"
        say_discovery(f"{name}, seed {seed}", fit.features, features, exposures, more)


def many_rows(rows):
    """Fit the same twelve features in so many rows. It runs in a process of its own."""
    warnings.simplefilter("ignore")
    X, *true = truth.planted_counts(np.random.default_rng(0), rows, np.geomspace(0.7, 0.05, 12))
    fit, cost = timed_fit(X, 0)
    draws = len(fit._run.draws.trace["log_joint"][0])
    say_discovery(
        f"{rows:,} rows", fit.features, *true, f"{draws} draws, {cost}, {peak() / 1e9:.2f} GB"
    )


def main():
    jobs = {job.__name__: job for job in (discovery, rivals, attribution, withheld, tumours, cells)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("job", choices=[*jobs, "planted", "rows"])
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--catalogue", type=Path)
    parser.add_argument("--analyzer")
    parser.add_argument("--restarts", type=int, default=RESTARTS, help="of SignatureAnalyzer")
    parser.add_argument("--nmf", action="store_true", help="for cells: run the rival instead")
    parser.add_argument("--cancer", default="", help="the start of the rows' names")
    parser.add_argument("--rows", type=int, nargs="+", default=[3000, 30_000])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for rows in options.rows * (options.job == "rows"):
        apart(many_rows, rows)
    for seed in options.seeds * (options.job == "planted"):
        planted(seed)
    for path in options.files:
        for seed in options.seeds:
            jobs[options.job](np.load(path), f"{path.stem}, seed {seed}", seed, options)


if __name__ == "__main__":
    main()
