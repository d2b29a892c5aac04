"""A user's script in its own R process, and the events that r_scripts/run_script/ sends from it."""

import codecs
import filecmp
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from bridge.io.rds import RValue, parse_rds
from bridge.io.text import read_bytes
from bridge.processes import kill_child, spawn_child
from bridge.r.installation import build_r_environment, require_r_home

_POLL_SECONDS = 0.02
_STRING_LITERAL = re.compile(rb"""(["'])([^"'\n]{1,200})\1""")


@dataclass(frozen=True)
class ScriptProcess:
    """The running R. Events and their payloads are files in `spool_directory`."""

    child: subprocess.Popen[bytes]
    spool_directory: Path
    script_directory: Path

    @property
    def log_path(self) -> Path:
        return self.spool_directory / "log"

    def read_payload(self, name: str) -> RValue:
        return parse_rds((self.spool_directory / name).read_bytes(), "A value sent from R")

    def iterate_events(self, on_output: Callable[[str], object]) -> Iterator[tuple[str, RValue]]:
        """Yield each event with its name until R exits. `on_output` receives what R prints."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with self.log_path.open("rb") as log, (self.spool_directory / "events").open() as events:
            while True:
                has_exited = self.child.poll() is not None
                name = events.readline().strip()
                if text := decoder.decode(log.read()):
                    on_output(text)
                if name:
                    yield name, self.read_payload(name)
                elif has_exited:
                    return
                else:
                    time.sleep(_POLL_SECONDS)

    def get_reply_path(self, event_name: str) -> Path:
        """Return the .rds file for which the sender of a request waits. Write it atomically."""
        return self.spool_directory / f"{event_name}.rds"

    def reject_request(self, event_name: str, message: str) -> None:
        """Make the sender of a request stop with `message`."""
        (path := self.spool_directory / f"{event_name}.partial").write_text(message, "utf-8")
        path.rename(path.with_suffix(".error"))

    def recover_originals(self) -> list[str]:
        """Save the backup of each file that R has changed, and return a note for each.

        R makes the backup before the script's directory replaces one that does not exist.
        """
        backup_directory, notes = self.spool_directory / "backup", []
        for backup in sorted(filter(Path.is_file, backup_directory.rglob("*"))):
            path = self.script_directory / backup.relative_to(backup_directory)
            if not (path.is_file() and filecmp.cmp(backup, path, shallow=False)):
                names = (path.with_stem(f"{path.stem}.original-{k}") for k in count(1))
                target = next(name for name in names if not os.path.lexists(name))
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(backup, target)
                notes.append(f"The script changed {path}. Its earlier content is in {target.name}.")
            backup.unlink()
        return notes


def choose_working_directory(script: Path) -> Path:
    """Return the directory of `script`, unless more of the paths it quotes are in the current one.

    Scripts are written either for their own directory or for the root of their project.
    """
    literals = {match[2] for match in _STRING_LITERAL.finditer(read_bytes(script))}

    def count_existing(directory: Path) -> int:
        paths = (directory / os.fsdecode(literal) for literal in literals)
        return sum(path.exists() for path in paths)

    return max(script.parent, Path.cwd(), key=count_existing)


@contextmanager
def start_script(script: Path, working_directory: Path) -> Iterator[ScriptProcess]:
    """Run the absolute path `script`. R and its own children end with the ``with`` block."""
    home, host_directory = require_r_home(), files("bridge.r_scripts") / "run_script"
    with ExitStack() as stack:
        spool_directory = Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        (spool_directory / "events").touch()
        variables = build_r_environment(home) | {
            "R_PROFILE_USER": str(host_directory / "profile.R"),
            "SCEDBRIDGE_PROFILE_USER": os.environ.get("R_PROFILE_USER", ""),
            "SCEDBRIDGE_HOST_DIRECTORY": str(host_directory),
            "SCEDBRIDGE_SPOOL_DIRECTORY": str(spool_directory),
            "SCEDBRIDGE_SCRIPT": str(script),
            "TMPDIR": str(spool_directory),  # A killed R leaves its temporary directory behind.
        }
        command = str(home / "bin" / "Rscript"), str(host_directory / "main.R")
        with (spool_directory / "log").open("ab") as log:
            child = spawn_child(
                "bridge.r.script_launcher",
                *command,
                variables=variables,
                log=log,
                cwd=str(working_directory),
            )
        process = ScriptProcess(child, spool_directory, script.parent)
        stack.callback(process.recover_originals)  # For an interrupted script, once R has ended.
        stack.callback(kill_child, child)
        yield process
