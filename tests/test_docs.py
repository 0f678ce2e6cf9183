import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_manuals_first_fit_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/fitting.md").read_text(), re.S)
    names = {}
    exec(example[1], names)
    assert names["fit"].n_features == names["data"]["Z"].any("row").sum()
    assert names["longer"].posterior.sizes["draw"] == names["fit"].posterior.sizes["draw"] + 100
