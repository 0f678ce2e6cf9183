import warnings

import pytest

import ibpzoo as ibp
from ibpzoo.cli import main


class Reached(BaseException):
    """Stops the command with the data that it was about to fit."""


def flag(name, value):
    return f"--{'no-' * (not value)}{name}" if isinstance(value, bool) else f"--{name}={value}"


@pytest.fixture(params=["python", "command"])
def reader(request, tmp_path, monkeypatch, capsys):
    """Gives a file's data, or None if it is refused, and all that the user is told."""

    def stop(model, data, **settings):
        raise Reached(data)

    def in_python(path, **options):
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            try:
                return ibp.read(path, **options), " ".join(str(a.message) for a in said)
            except ValueError as error:
                return None, str(error)

    def in_command(path, **options):
        flags = [flag(name.replace("_", "-"), value) for name, value in options.items()]
        with monkeypatch.context() as patch:
            patch.setattr(ibp, "fit", stop)
            try:
                assert main(["fit", str(path), "--out", str(tmp_path / "fit.nc"), *flags])
            except Reached as reached:
                return reached.args[0], capsys.readouterr().err
        return None, capsys.readouterr().err

    def read(given, name="data.csv", **options):
        if isinstance(given, str | bytes):
            (tmp_path / name).write_bytes(given if isinstance(given, bytes) else given.encode())
            given = tmp_path / name
        return (in_python if request.param == "python" else in_command)(given, **options)

    return read
