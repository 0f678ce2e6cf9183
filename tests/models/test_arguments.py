import dataclasses

import numpy as np
import numpyro.distributions as dist
import pytest

import ibpzoo as ibp


def fit_with(transforms, shape):
    return ibp.fit(ibp.TransformedIBP(transforms=transforms), np.zeros(shape))


def test_models_are_immutable_values():
    def make(rate):
        return ibp.TransformedIBP(ibp.NoisyOr(0.9), feature_shape=[2, 3], alpha=dist.Gamma(1, rate))

    assert make(2.0) == make(2.0) != make(3.0)
    assert len({make(2.0), make(2.0), make(3.0)}) == 2
    assert repr(make(2.0)) == (
        "TransformedIBP(likelihood=NoisyOr(efficacy=0.9), alpha=Gamma(1, 2), feature_shape=(2, 3))"
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        make(2.0).alpha = 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ibp.NoisyOr(efficacy=1), "efficacy must be strictly between 0 and 1"),
        (lambda: ibp.NoisyOr(leak=dist.Gamma(1, 1)), "such as Beta"),
        (lambda: ibp.LinearGaussian(noise=-1), "noise must be above 0"),
        (lambda: ibp.LinearGaussian(noise=np.nan), "noise must be above 0"),
        (lambda: ibp.LinearGaussian(noise="1"), "a number, a NumPyro distribution or None"),
        (lambda: ibp.LinearGaussian(offset=3.0), "offset must be True, False"),
        (lambda: ibp.IBP(alpha=dist.Normal(0, 1)), "such as Gamma"),
        (lambda: ibp.IBP(alpha=dist.Poisson(2.0)), "continuous"),
        (lambda: ibp.IBP(ibp.NoisyOr), r"likelihood must be NoisyOr\(\)"),
        (lambda: ibp.IBP(max_features=0), "max_features must be a whole number, 1 or more"),
        (lambda: ibp.Translations(axes=2), "axes must be 0"),
        (lambda: ibp.TransformedIBP(transforms="shift"), r"such as Translations\(\)"),
        (lambda: ibp.TransformedIBP(feature_shape=(0, 2)), "feature_shape"),
        (lambda: ibp.Rotations(90), r"list of numbers, such as \[0, 90"),
        (lambda: ibp.Rotations([0, 360]), "0 and then 360, which is the same pose"),
        (lambda: ibp.Scalings([1, -1]), r"above 0.*Flips\(\)"),
        (lambda: ibp.Warps([np.flipud]), "dictionary with names"),
        (lambda: ibp.TypedTransformedIBP(), "types must be a dictionary"),
        (lambda: ibp.TypedTransformedIBP(types={"a": 3}), "The type 'a' must be"),
        (lambda: ibp.TypedTransformedIBP(None, {"a": ibp.Flips()}, {"b": 1}), "for each of a"),
        (lambda: fit_with(ibp.Rotations([0, 90]), (3, 4)), "Rotations needs images"),
        (lambda: fit_with(ibp.Scalings([0.01]), (3, 4, 4)), "Nothing is left.*factor 0.01"),
        (lambda: fit_with(ibp.Warps({"blur": lambda a: a / 3}), (3, 4, 4)), "'blur'.*not blend"),
        (lambda: fit_with(ibp.Warps({"far": [[17]]}), (3, 4, 4)), "'far'.*reads pixel 17"),
        (lambda: ibp.fit(np.eye(3), ibp.IBP()), "takes a model first"),
        (lambda: ibp.fit(ibp.IBP(), np.eye(3), draws=0), "draws must be"),
        (lambda: ibp.fit(ibp.IBP(), np.eye(3), seed=-1), "seed must be"),
        (
            lambda: ibp.fit(ibp.TransformedIBP(feature_shape=(4, 2)), np.zeros((5, 3, 3))),
            r"\(4, 2\) does not fit in items of shape \(3, 3\)",
        ),
        (
            lambda: ibp.fit(ibp.TransformedIBP(feature_shape=(2, 2)), np.eye(6)),
            r"\(2, 2\) does not fit in items of shape \(6,\)",
        ),
        (
            lambda: ibp.fit(ibp.TransformedIBP(transforms=ibp.Translations(1)), np.eye(3)),
            "have only axis 0",
        ),
    ],
)
def test_a_bad_argument_is_refused_with_its_cause(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_model_resolved_on_other_shapes_is_refused(blocks_fit):
    with pytest.raises(ValueError, match=r"shape \(6, 6\).*shape \(5, 5\)"):
        ibp.fit(blocks_fit.model, np.ones((4, 5, 5)))
