"""The real logrotate, in its usual modes, while the monitor follows and while it is down."""

import subprocess

import pytest

from fourfold.monitor import read, status
from tests.cli.command import run
from tests.cli.test_monitor import running, wait_for
from tests.monitor.streams import FIELDS, event, lines

MODES = [
    "create",
    "nocreate",
    "compress",
    "compress\ndelaycompress",
    "copytruncate",
    "copytruncate\ncompress",
]
MODES += ["extension .log", "dateext\ndateformat -%Y%m%d-%s"]


class Rotated:
    def __init__(self, folder, mode, linked):
        (folder / "logs").mkdir()
        self.folder, self.log, self.db, self.written = folder, folder / "logs" / "e.log", folder / "db", 0
        (folder / "conf").write_text(f"{self.log} {{\nrotate 9\n{mode}\n}}\n")
        (folder / "conf").chmod(0o644)
        (folder / "link").symlink_to(self.log)
        self.arguments = [folder / "link" if linked else self.log, *FIELDS, "--db", self.db]
        self.log.touch()

    def write(self, count):
        with self.log.open("a") as file:
            file.write(lines(event(t=self.written + n) for n in range(count)))
        self.written += count

    def rotate(self):
        # A dated name is taken once a second, so a second try may be needed.
        command = ["/usr/sbin/logrotate", "-f", "-s", self.folder / "state", self.folder / "conf"]
        assert any(not subprocess.run(command, capture_output=True).returncode for _ in range(2000))


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_rotations_between_runs_from_an_empty_log_on(tmp_path, mode, linked):
    logs = Rotated(tmp_path, mode, linked)
    for rotations in (0, 1, 2, 1):
        for _ in range(rotations):
            logs.write(100)
            logs.rotate()
        logs.write(10 * bool(rotations))
        assert run("monitor", *logs.arguments).exit_code == 0
        assert read(logs.db).count == logs.written
    assert bool(status(logs.db)["gaps"]) == (mode == "copytruncate")


@pytest.mark.parametrize("mode", ["compress", "compress\ndelaycompress", "copytruncate"])
def test_kills_from_the_first_instant_on(tmp_path, mode):
    logs = Rotated(tmp_path, mode, linked=True)
    for turn in range(3):
        with running(*logs.arguments, "--follow"):
            wait_for(logs.db, logs.written)
            for _ in range(turn + 1):
                logs.write(100)
                logs.rotate()
                logs.write(10)
                if turn == 1:
                    wait_for(logs.db, logs.written)
    run("monitor", *logs.arguments)
    assert read(logs.db).count == logs.written
