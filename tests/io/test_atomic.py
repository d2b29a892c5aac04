import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from bridge.errors import InputError
from bridge.io.atomic import build_default_directory, create_atomic_directory, create_atomic_file


def write_result(out, text, **options):
    with create_atomic_directory(out, inputs=(), **options) as output:
        (output.staging / "result.txt").write_text(text)


def run_python(code, out):
    head = (
        "import os, sys; from bridge.io import atomic; out = sys.argv[1]\n"
        "def stage(*arguments): return atomic.create_atomic_directory(*arguments, inputs=())\n"
    )
    return subprocess.run([sys.executable, "-c", head + code, out], capture_output=True, text=True)


def test_default_directories_are_unique_and_under_runs():
    directories = [build_default_directory("../my study") for _ in range(3)]
    assert len(set(directories)) > 1
    assert {directory.parent for directory in directories} == {Path("runs")}


def test_existing_directory_is_filled_in_place_on_commit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lost+found").mkdir()
    with create_atomic_directory(".", inputs=()) as output:
        (output.staging / "first.txt").write_text("first")
        assert not Path("first.txt").exists()
    assert Path("first.txt").read_text() == "first"
    write_result(".", "second", overwrite=True)
    assert sorted(map(str, Path().iterdir())) == [".scedbridge", "lost+found", "result.txt"]


def test_overwrite_requires_option_and_complete_result(tmp_path):
    out = tmp_path / "out"
    write_result(out, "old")
    with pytest.raises(InputError, match="overwrite=True"):
        write_result(out, "new")
    with pytest.raises(KeyboardInterrupt), create_atomic_directory(out, overwrite=True, inputs=()):
        raise KeyboardInterrupt
    assert (out / "result.txt").read_text() == "old"
    write_result(out, "new", overwrite=True)
    assert (out / "result.txt").read_text() == "new"
    assert list(tmp_path.iterdir()) == [out]


def test_overwrite_preserves_user_files(tmp_path):
    write_result(tmp_path / "ours", "old")
    (tmp_path / "theirs").mkdir()
    for name, cause in [("ours", "thesis.txt"), ("theirs", "never replaced")]:
        (tmp_path / name / "thesis.txt").write_text("mine")
        with pytest.raises(InputError, match=cause):
            write_result(tmp_path / name, "new", overwrite=True)
        assert (tmp_path / name / "thesis.txt").exists()


def test_target_changed_during_run_keeps_both_results(tmp_path):
    out = tmp_path / "out"
    with (
        pytest.raises(InputError, match="new result is in"),
        create_atomic_directory(out, inputs=()) as output,
    ):
        (output.staging / "result.txt").write_text("new")
        out.mkdir()
        (out / "result.txt").write_text("mine")
    assert sorted(path.read_text() for path in tmp_path.glob("out*/result.txt")) == ["mine", "new"]


def test_concurrent_run_on_same_directory_is_rejected(tmp_path):
    with create_atomic_directory(tmp_path / "out", inputs=()) as output:
        (output.staging / "result.txt").write_text("first")
        second = run_python("with stage(out, True): print('started')", tmp_path / "out")
    assert "Another run is writing" in second.stderr and not second.stdout
    assert (tmp_path / "out/result.txt").read_text() == "first"


def test_killed_run_leaves_no_result_or_lock(tmp_path):
    code = "with stage(out) as new: (new.staging / 'half').touch(); os.kill(os.getpid(), 9)"
    assert run_python(code, tmp_path / "out").returncode == -signal.SIGKILL
    assert not (tmp_path / "out").exists()
    write_result(tmp_path / "out", "new")
    assert not list(tmp_path.rglob("half"))


@pytest.mark.parametrize("rename_count", range(1, 9))
def test_overwrite_is_atomic_when_killed_at_any_rename(tmp_path, rename_count):
    out, names = tmp_path / "out", ["a.csv", "run.json", "z.csv"]
    with create_atomic_directory(out, inputs=()) as output:
        for name in names:
            (output.staging / name).write_text("old")
    code = (
        f"moves = iter(range({rename_count - 1}, -1, -1))\n"
        "sys.addaudithook(lambda event, _: event == 'os.rename'"
        " and not next(moves) and os.kill(os.getpid(), 9))\n"
        "with stage(out, True) as new:\n"
        f"    [(new.staging / name).write_text('new') for name in {names}]"
    )
    assert run_python(code, out).returncode == -signal.SIGKILL
    remaining = {path.name: path.read_text() for path in out.glob("[!.]*")}
    assert len(set(remaining.values())) <= 1
    assert "run.json" not in remaining or len(remaining) == len(names)
    with pytest.raises(InputError, match="already holds a result"):
        write_result(out, "newer")
    assert {(out / name).read_text() for name in names} == {"old" if rename_count == 1 else "new"}


def test_full_disk_keeps_previous_result(tmp_path):
    write_result(tmp_path / "out", "old")
    code = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
        "with stage(out, True) as new: (new.staging / 'result.txt').write_bytes(bytes(5000))"
    )
    assert "Free some space" in run_python(code, tmp_path / "out").stderr
    assert (tmp_path / "out/result.txt").read_text() == "old"
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


@pytest.mark.parametrize("name", ["", "new"])
def test_read_only_directory_is_rejected_before_block_runs(name):
    with tempfile.TemporaryDirectory() as parent:
        Path(parent).chmod(0o777)
        Path(parent, "locked").mkdir(0o555)
        # Permissions do not bind the superuser.
        code = "os.setuid(65534)\n" if os.geteuid() == 0 else ""
        process = run_python(
            code + "with stage(out): print('started')", Path(parent, "locked", name)
        )
    assert "cannot be written: Permission denied" in process.stderr and not process.stdout


def test_input_in_the_workspace_of_a_killed_run_is_kept(tmp_path):
    source = tmp_path / ".out.partial" / "new" / "draws.rds"
    source.parent.mkdir(parents=True)
    source.touch()
    with (
        pytest.raises(InputError, match="replace the input"),
        create_atomic_directory(tmp_path / "out", inputs=[source]),
    ):
        pass
    assert source.exists()


def test_linked_workspace_is_refused(tmp_path):
    (tmp_path / "private" / "old").mkdir(parents=True)
    write_result(tmp_path / "out", "old")
    (tmp_path / "out" / ".scedbridge-work").symlink_to(tmp_path / "private")
    with pytest.raises(InputError, match="symbolic link"):
        write_result(tmp_path / "out", "new", overwrite=True)
    assert (tmp_path / "private" / "old").exists()


def test_atomic_file_replaces_only_on_success(tmp_path):
    path = tmp_path / "nested" / "result.txt"
    with create_atomic_file(path, inputs=()) as temporary_path:
        temporary_path.write_text("old")
    with pytest.raises(KeyboardInterrupt), create_atomic_file(path, inputs=()) as temporary_path:
        temporary_path.write_text("new")
        raise KeyboardInterrupt
    assert [entry.read_text() for entry in path.parent.iterdir()] == ["old"]
