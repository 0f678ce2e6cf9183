"""The lines of the host that ask what kind of model or likelihood a fit has.

python -m benchmarks.branches
"""

import re
from pathlib import Path

KINDS = {
    "model": r"\.(lists|opaque|repeats|transformed|couples_rows|draws_latent|shares_offset|mixes"
    r"|takes_tables|copies_data|clips|type_names|family)\b|(model|problem|asked)\.amplitudes\b"
    r"|(isinstance|getattr|hasattr)\([a-z_.]*(model|asked|prior|placement|engine)\b",
    "likelihood": r"likelihood\)?\.(binary|latent|quadratic|generative|table)\b|\.heavy_tails\b"
    r"|(isinstance|getattr|hasattr)\((likelihood := )?[a-z_.]*likelihood\b",
}
NOT_BRANCHES = re.compile(
    r"options\.|layout\.lists\(|alpha, float\)|isinstance\(model, (Model|type|self\._takes)\)"
    r"|^\s*[a-z, ]+ = [^?]*likelihood\)?\.table$|spans\(run\.likelihood\.table\)"
)
"""The command's own flags, a method of the reader that shares a name, whether α is fixed, checks of
an argument's type, and lines that only read a table's columns."""


def branches(host=Path(__file__).parents[1] / "ibpzoo"):
    """For each kind, the lines that ask about it. Links to other folders are skipped."""
    found = {kind: [] for kind in KINDS}
    for folder in sorted(
        path for path in host.iterdir() if path.is_dir() and not path.is_symlink()
    ):
        for file in sorted(folder.rglob("*.py")):
            for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
                kind = next((kind for kind in KINDS if re.search(KINDS[kind], line)), None)
                if kind and not NOT_BRANCHES.search(line):
                    found[kind].append(f"{file.relative_to(host)}:{number}: {line.strip()}")
    return found


if __name__ == "__main__":
    for kind, lines in branches().items():
        print(f"{len(lines)} lines ask about the kind of {kind}:", *lines, sep="\n  ")
