import io
import re
import sys

import numpy as np
import pytest

import ibpzoo as ibp
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.sampler import meter
from ibpzoo.sampler.run import Searching


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_log_gets_a_plain_line_for_each_phase_and_only_when_asked(blocks, blocks_fit, capsys):
    ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=10)
    assert capsys.readouterr() == ("", "")
    ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=10, progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "\r" not in err
    phases = re.findall(r"^([\w-]+), \d+% after", err, re.M)
    assert [*dict.fromkeys(phases)] == ["searching", "burn-in", "sampling", "done"]
    assert re.search(r"^searching, .*, up to \d\d:\d\d left, features in each chain: ", err, re.M)
    assert "done, 100%" in err


def test_a_terminal_gets_a_bar_that_names_compiling(own_programs, monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with meter.meter_for(0, 10, None):
        compiled()(lambda x: x + 1)(1)
    assert "\rcompiling   0%|" in sys.stderr.getvalue()


def test_the_time_left_follows_the_pace_and_leaves_out_compiling(blocks_fit, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(meter.time, "monotonic", lambda: clock[0])
    fitted = blocks_fit._run.replace(warmup=800)
    start = Searching(fitted.setup, fitted.states, 0, 0, None)
    shown = meter.Meter(0, 1800)
    shown.start(start)
    assert shown.seconds_left() is None

    def after(compiling, working, run):
        clock[0] += compiling
        shown.compiling()
        clock[0] += working
        shown.advance(run)
        return shown.seconds_left()

    assert after(50, 10, start.replace(steps=10)) == pytest.approx(
        690 + 1100 / meter.SWEEPS_IN_A_STEP
    )
    assert after(0, 3, fitted.replace(sweeps=0)) is None
    assert after(50, 1, fitted.replace(sweeps=10)) == pytest.approx(109)
    assert shown.details().startswith("about 01:49 left")
    assert np.isclose(after(0, 9, fitted.replace(sweeps=100)), 100)
