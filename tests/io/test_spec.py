"""Models declared in a file."""

import json

import numpy as np
import numpyro.distributions as dist
import pytest

import ibpzoo as ibp
from ibpzoo.cli import main
from ibpzoo.io.spec_files import read_spec
from ibpzoo.models.spec import to_spec

MOVES = ibp.Translations(1) * ibp.Rotations([0, 90]) * ibp.Flips()
MODELS = [
    ibp.IBP(),
    ibp.IBP(ibp.Poisson(0.5, dist.Gamma(2.0, np.array([1.0, 3.0]))), alpha=dist.Chi2(2.0)),
    ibp.TransformedIBP(ibp.NoisyOr(0.9, dist.Beta(1.0, 9.0)), MOVES, (3, 3), max_features=5),
    ibp.TransformedIBP(transforms=MOVES, anchored=True),
    ibp.TypedTransformedIBP(
        ibp.LinearGaussian(dist.TruncatedNormal(1.0, 2.0, low=0.0), 1, dist.Normal(0.0, 2.0)),
        {"type": ibp.Scalings([1, 2]), "mine": ibp.Warps({"type": [[2, 1], [0, 4]]})},
        {"mine": 3, "type": 1},
    ),
    ibp.SupervisedGaussianIBP(weights=dist.Gamma(1.0, 1.0), decoder="least-squares", slip=0.1),
    ibp.SupervisedProbitIBP(kernel="linear", coefficient_scale=dist.LogNormal(0.0, 1.0)),
]


def toml(value):
    if isinstance(value, dict):
        return f"{{{', '.join(f'{k} = {toml(v)}' for k, v in value.items() if v is not None)}}}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


@pytest.fixture
def read(tmp_path):
    def written(text, name="model.toml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_spec(tmp_path / name)

    return written


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_the_stored_form_states_any_model_as_toml_or_json(model, read):
    spec = to_spec(model)
    assert read("".join(f"{k} = {toml(v)}\n" for k, v in spec.items() if v is not None)) == model
    assert read(json.dumps(spec), "model.json") == model


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_manuals_files_state_the_models_beside_them(read, examples, encoding):
    texts, models = (examples("specs.md", language) for language in ("toml", "python"))
    assert len(texts) == len(models) >= 2
    for text, model in zip(texts, models, strict=True):
        assert read(text.replace("\n", "\r\n"), encoding=encoding) == eval(model)


IBP = 'type = "IBP"\n'
MISTAKES = {
    IBP
    + "max_feature = 3": "At the top, IBP has no key 'max_feature'. Did you mean 'max_features'",
    IBP + "Alpha = 3": "Did you mean 'alpha'",
    IBP + '[likelihood]\ntype = "NoisyOr"\nleek = 0.1': "In likelihood, .* mean 'leak'",
    IBP + '[likelihood]\ntype = "NoisyOr"\nalpha = 1': r"above the first \[table\]",
    IBP + '[likelihood]\ntype = "noisy-or"': "Did you mean 'NoisyOr'",
    IBP + 'likelihood = "NoisyOr"': r'Write \{type = "NoisyOr"\}',
    IBP + 'transforms = {type = "Flips"}': "a key of TransformedIBP",
    IBP + 'alpha = {type = "Gamma", concentration = 2, rat = 1}': "In alpha, .* mean 'rate'",
    IBP + 'alpha = {type = "Gamma", rate = 1}': "needs the key 'concentration'",
    IBP + 'alpha = {type = "Gamma", concentration = -2}': "In alpha: .*invalid concentration",
    IBP + 'alpha = {type = "Gamma", concentration = "2"}': "must be a number",
    IBP + 'alpha = {type = "Uniform", low = 2}': "low must be below high",
    IBP + 'alpha = {type = "Gamma", concentration = inf}': "must be finite",
    IBP + 'alpha = {type = "Normal"}': "allows other values",
    IBP + 'alpha = "2"': "alpha must be a number",
    IBP + "alpha = 0,5": "not valid TOML: .*line 2",
    IBP + "alpha = " + "[" * 50 + "]" * 50: "nested too deeply",
    IBP + "alpha = " + "[" * 5000 + "]" * 5000: "nested too deeply",
    'Type = "IBP"': "Did you mean 'type'",
    'type = "os.system"': "unknown type 'os.system'. It must be one of IBP",
    'type = "NoisyOr"': "does not state a model",
    "": "'type' is missing",
}


@pytest.mark.parametrize("text", MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_is_named_with_its_place_and_remedy(text, read):
    with pytest.raises(ValueError, match=rf"model\.toml.*{MISTAKES[text]}"):
        read(text)


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_the_command_fits_the_model_in_a_file(tmp_path, blocks, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", blocks.X)
    (tmp_path / "m.toml").write_text(IBP + 'alpha = 1.5\nlikelihood.type = "LinearGaussian"')
    command = ["fit", "X.npy", "--out", "fit.nc", "--spec", "m.toml", "--seed", "0"]
    assert main([*command, "--max-features", "3"]) == 2
    assert "--max-features cannot be given with --spec" in capsys.readouterr().err
    assert main([*command, "--draws", "10", "--warmup", "0"]) == 0
    assert ibp.load("fit.nc").model.alpha == 1.5
    (tmp_path / "m.toml").write_text('type = "SupervisedProbitIBP"')
    assert main(command) == 2
    assert "needs either --labels or --triplets" in capsys.readouterr().err
