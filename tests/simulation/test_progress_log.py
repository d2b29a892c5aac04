from types import SimpleNamespace

from bridge.simulation import progress_log


def test_remaining_time_uses_rate_since_first_result(monkeypatch, capsys):
    clock = iter([0, 1, 6, 11, 12])
    monkeypatch.setattr(progress_log, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    log = progress_log.ProgressLog()
    for done in (0, 10, 60, 70):
        log("Fitting", done, 1260)
    assert capsys.readouterr().err == "Fitting: 60 of 1,260, about 0:02:00 left\n"
