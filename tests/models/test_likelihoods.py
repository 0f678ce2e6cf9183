"""The Poisson and a user's own. Their samplers are tested beside the others', in ``inference``."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.stats
from scipy.special import gammaln

import ibpzoo as ibp
from ibpzoo.inference.numerics.randomness import key_for
from ibpzoo.models.likelihoods.poisson import PoissonTerms
from tests import prepared, program_cache
from tests.processes import run_python

TERMS, PARAMS = PoissonTerms(None, np.float32(0), None), {"feature_scale": jnp.float32(0.5)}


@pytest.mark.parametrize("count", [0, 1, 7, 3000, 10**7])
def test_poisson_terms_keep_their_precision_at_any_count(count):
    rate = np.float32(count + 1.5 * count**0.5 + 0.3)
    found = TERMS.distribution({}, jnp.log(rate)).log_prob(jnp.float32(count))
    assert float(found) == pytest.approx(scipy.stats.poisson.logpmf(count, float(rate)), abs=0.02)
    shape, rate = 4 + count, float(rate)
    closed = rate + 4 * np.log(4) - gammaln(4) + gammaln(shape) - shape * np.log(4 + rate)
    found = TERMS.evidence(PARAMS, (jnp.float32(count), jnp.float32(-rate)))
    assert float(found) == pytest.approx(closed, abs=0.02)


@pytest.mark.parametrize("shape", [0.05, 1, 40, 10**6])
def test_multipliers_are_gamma(shape):
    key, none = key_for(np.zeros(2, np.uint32), 0, 0), jnp.zeros(50_000)
    drawn = jax.jit(TERMS.draw_feature)(key, {"feature_scale": shape**-0.5}, (none, none))
    assert scipy.stats.kstest(drawn, scipy.stats.loggamma(shape, -np.log(shape)).cdf).pvalue > 0.01


def test_a_saved_poisson_fit_predicts_counts():
    X, fit = prepared.counts().X, prepared.loaded("counts")
    hidden = np.where(np.arange(60) < 10, np.nan, X[:60])
    rates = np.exp(fit.offset.values + fit.codes.values[:60] @ fit.features.values)
    assert np.median(np.abs(fit.impute(hidden) / rates - 1)[:, :10]) < 0.05
    copies = fit.impute(hidden, draws=20)[..., :10]
    assert (copies == copies.round()).all()
    assert copies.mean() == pytest.approx(X[:60, :10].mean(), rel=0.05)
    given_codes = scipy.stats.poisson.logpmf(X[:60], rates).sum(1)
    assert -6 < np.mean(fit.score(X[:60]).values - given_codes) < 0


@pytest.mark.parametrize("value", [-1, 0.5, 1e9])
def test_what_is_not_a_count_is_refused(value):
    with pytest.raises(ValueError, match=r"whole numbers .* row 1, column 0 holds"):
        ibp.fit(ibp.IBP(ibp.Poisson()), [[1, np.nan], [value, 3]])


def test_a_custom_likelihoods_mistakes_are_explained():
    with pytest.raises(TypeError, match="return a NumPyro distribution"):
        ibp.CustomLikelihood(lambda total: total)
    with pytest.raises(TypeError, match="need a finite mean"):
        ibp.CustomLikelihood(dist.Cauchy)
    with pytest.raises(ValueError, match="other than 0"):
        ibp.CustomLikelihood(dist.Normal, [0, 1])
    with pytest.raises(ValueError, match="row 0, column 1 holds -2"):
        ibp.fit(ibp.IBP(ibp.CustomLikelihood(lambda t: dist.Poisson(0.1 + t))), [[1, -2]])


NEWCOMER = """
import numpy as np, ibpzoo as ibp
from ibpzoo.cli import main
np.save("X.npy", np.arange(12).reshape(4, 3))
flags = "--likelihood newcomer --warmup 0 --draws 2 --chains 1 --max-features 2"
assert main(f"fit X.npy --out fit.nc {flags}".split()) == 0
assert type(ibp.load("fit.nc").model.likelihood) is ibp.Newcomer
"""


@pytest.mark.slow
def test_one_new_file_makes_a_likelihood_public_storable_and_a_flag(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(ibp.__file__).parent, tmp_path / "ibpzoo", ignore=ignored)
    models = package / "models" / "likelihoods"
    source = (models / "poisson.py").read_text(encoding="utf-8").replace('"poisson"', '"newcomer"')
    source = source.replace("dist.Poisson", "KEPT").replace("Poisson", "Newcomer")
    (models / "newcomer.py").write_text(source.replace("KEPT", "dist.Poisson"), encoding="utf-8")
    run_python(NEWCOMER, folder=tmp_path, **{program_cache.DIGEST_VARIABLE: "with a newcomer"})
