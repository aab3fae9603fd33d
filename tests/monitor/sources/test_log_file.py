"""Following a file. Each case runs live, and with the monitor down between its steps."""

import gzip
import os
import sys
import tempfile
from contextlib import suppress

import pytest

import fourfold as ff
from fourfold.monitor.events.parsing import LINE_LIMIT
from fourfold.monitor.sources import log_file, rotation
from fourfold.monitor.sources.lines import Lines
from tests.monitor.streams import logged


class Follower:
    def __init__(self, path, restarts):
        self.path, self.restarts, self.position, self.log = path, restarts, None, None

    def append(self, text, suffix=""):
        with open(f"{self.path}{suffix}", "ab") as file:
            file.write(text.encode())

    def move(self, old, new):
        os.rename(f"{self.path}{old}", f"{self.path}{new}")

    def __call__(self, follow=True):
        """The lines that have come since the last call."""
        if self.log is None or self.restarts or not follow:
            self.close()
            self.log = log_file.Log(str(self.path), self.position, follow=follow, resumable=True)
        self.numbered = []
        while not self.log.finished and (block := self.log.read()):
            self.numbered += zip(block.numbers, block.lines, strict=True)
            self.position = block.position
        return [line.decode() for _, line in self.numbered if line]

    def close(self):
        if self.log is not None:
            self.log.close()


@pytest.fixture(params=[(False, 3), (False, 2**21), (True, 3), (True, 2**21)], ids=str)
def tail(request, tmp_path, monkeypatch):
    monkeypatch.setattr(log_file, "BLOCK", request.param[1])
    follower = Follower(tmp_path / "events.jsonl", request.param[0])
    follower.append("a\nb\n")
    assert follower() == ["a", "b"]
    yield follower
    follower.close()


def test_a_half_written_line_waits(tail):
    tail.append("c\nd")
    assert tail() == ["c"]
    tail.append("e\r")
    assert tail() == []
    tail.append("\nf\rg\r\n")
    assert (tail(), tail.numbered[-1]) == (["de", "f", "g"], (6, b"g"))


def test_without_follow_a_last_line_counts_once_it_is_whole(tail, caplog):
    tail.append('{"a":')
    assert tail(follow=False) == []
    assert "unfinished" in logged(caplog, "warning")[0]["message"]
    tail.append("1}")
    assert tail(follow=False) == ['{"a":1}']
    tail.append("\nc\n")
    assert (tail(follow=False), tail.numbered[-1]) == (["c"], (4, b"c"))


def test_rotation_with_a_writer_that_is_slow_to_move(tail):
    tail.append("c\n")
    tail.move("", ".1")
    assert tail() == ["c"]
    tail.append("")
    assert tail() == []
    tail.append("d\nunfinished", ".1")
    tail.append("e\n")
    assert tail() == ["d", "unfinished", "e"]
    tail.append("f\n")
    assert (tail(), tail.numbered) == (["f"], [(2, b"f")])


@pytest.mark.parametrize("names", [(".3", ".2", ".1"), ("-20240101", "-20240102", "-20240103")])
def test_several_rotations_are_read_in_order(tail, names):
    for suffix in (".bak", "-other", names[0].replace("3", "4").replace("0101", "0100")):
        tail.append("not ours\n", suffix)
        os.utime(f"{tail.path}{suffix}", (0, 0) if suffix[-1].isdigit() else (2**31, 2**31))
    for line, name in zip("cde", names, strict=True):
        tail.append(f"{line}\n")
        tail.move("", name)
    tail.append("f\n")
    assert tail() == ["c", "d", "e", "f"]


@pytest.mark.parametrize("moment", range(1, 6))
def test_a_rotation_just_as_a_file_is_opened(tail, moment, monkeypatch):
    def rotate(line):
        for number in (3, 2, 1, 0):
            with suppress(FileNotFoundError):
                tail.move(f".{number}" if number else "", f".{number + 1}")
        tail.append(f"{line}\n")

    def late_open(path, real=rotation.open_log):
        opened.append(path)
        if len(opened) == moment:
            rotate("e")
        return real(path)

    opened = []
    rotate("c")
    rotate("d")
    monkeypatch.setattr(rotation, "open_log", late_open)
    assert tail() == ["c", "d", "e"][: 2 + (len(opened) >= moment)]


def test_a_rotated_file_that_was_compressed(tail):
    tail.append("c\n")
    stat = tail.path.stat()
    tail.path.with_suffix(".jsonl.2.gz").write_bytes(gzip.compress(tail.path.read_bytes()))
    os.utime(f"{tail.path}.2.gz", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    tail.path.unlink()
    tail.append("d\n", ".1")
    tail.append("e\n")
    assert tail() == ["c", "d", "e"]


@pytest.mark.parametrize("new", ["x\n", "x\ny\n", "x\ny\nz\n"])
def test_truncation_however_far_the_file_has_grown_again(tail, new, caplog):
    tail.path.write_text(new)
    assert tail() == new.split()
    assert "cut short" in logged(caplog, "warning")[0]["message"]


def test_copy_and_truncate_loses_nothing(tail):
    tail.append("c\n")
    tail.append(tail.path.read_text(), ".1")
    tail.path.write_text("d\n")
    assert tail() == ["c", "d"]


def test_a_writer_that_keeps_its_offset_through_truncation(tail):
    with tail.path.open("wb") as file:
        file.seek(4)
        file.write(b"c\n")
    assert tail() == ["c"]


@pytest.mark.parametrize("name", ["events.2025-01-0{}.jsonl", "events.{}", "events.{}.jsonl"])
def test_numbered_files_that_are_named_in_turn_are_each_read_once(tmp_path, name):
    for day in "123":
        (tmp_path / name.format(day)).write_text(f"{day}\n")
    tail = Follower(None, restarts=True)
    for day in "123":
        tail.path = tmp_path / name.format(day)
        assert tail(follow=False) == [day]
    tail.close()


@pytest.mark.parametrize("names", [("w1.log", "w10.log"), ("app.1.log", "app.2.log")])
@pytest.mark.parametrize("restarts", [False, True])
def test_the_rotated_files_of_another_worker_are_left_alone(tmp_path, names, restarts):
    tail = Follower(tmp_path / names[0], restarts)
    tail.append("a\n")
    assert tail() == ["a"]
    tail.append("b\n")
    tail.move("", ".1")
    (tmp_path / f"{names[1]}.1").write_text("not ours\n")
    tail.append("c\n")
    assert tail() == ["b", "c"]
    tail.close()


def test_a_new_file_with_the_same_text_is_new(tail):
    tail.move("", ".1")
    tail.append("a\nb\n")
    assert tail() == ["a", "b"]


def test_a_file_that_was_deleted_and_begun_again(tail):
    tail.path.unlink()
    assert tail() == []
    tail.append("c\n")
    assert tail() == ["c"]


def test_a_file_that_was_replaced_by_a_longer_copy_is_the_same(tail):
    tail.append("a\nb\nc\n", ".copy")
    tail.move(".copy", "")
    assert tail() == ["c"]


def test_a_file_that_is_not_there_yet(tmp_path):
    tail = Follower(tmp_path / "events", restarts=False)
    with pytest.raises(FileNotFoundError):
        tail(follow=False)
    assert tail() == []
    tail.append("a\n")
    assert tail() == ["a"]
    tail.close()


def test_garbage_at_the_start_is_only_a_line():
    assert len(Lines("events").feed(b"\xff\xfe\0\x81\n{}\n").lines) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reopens a file through /dev/fd")
def test_a_file_without_a_name_ends():
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(b"a\n")
        log = log_file.Log(f"/dev/fd/{file.fileno()}", None, follow=False, resumable=False)
        assert (log.read().lines, log.read().lines, log.finished) == ([b"a"], [], True)
        log.close()


def test_an_endless_line_takes_bounded_memory_and_spares_the_next():
    lines = Lines("events")
    assert lines.feed(b"a\nx").position["offset"] == 2
    for _ in range(5):
        assert lines.feed(b"x" * LINE_LIMIT).lines == []
    block = lines.feed(b"\nb\n")
    assert LINE_LIMIT < len(block.lines[0]) < 2 * LINE_LIMIT
    assert (block.lines[1], block.position["offset"]) == (b"b", 6 + 5 * LINE_LIMIT)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_a_wide_encoding_is_named(encoding):
    with pytest.raises(ff.InputError, match="UTF-16"):
        Lines("events").feed("{}\n".encode(encoding))


def test_modification_times_say_nothing_of_the_order(tail):
    tail.move("", ".1")
    tail.append("c\n")
    assert tail() == ["c"]
    packed = tail.path.with_suffix(".jsonl.2.gz")
    packed.write_bytes(gzip.compress(tail.path.with_suffix(".jsonl.1").read_bytes()))
    os.utime(packed, (2**31, 2**31))
    tail.move("", ".1")
    tail.append("d\n")
    assert tail() == ["d"]


def test_numbers_may_go_up(tail):
    for number, line in enumerate("cd", 1):
        tail.move("", f".{number}")
        tail.append(f"{line}\n")
    assert tail() == ["c", "d"]


def test_a_file_that_is_gone_is_a_gap_and_those_after_it_are_read(tail, caplog):
    tail.path.unlink()
    tail.append("c\n", ".1")
    tail.append("d\n")
    assert (tail(), tail.log.gaps) == (["c", "d"], 1)
    assert "may be lost" in logged(caplog, "warning")[0]["message"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_link_that_is_pointed_at_each_new_file(tmp_path, restarts):
    tail, found = Follower(tmp_path / "current", restarts), []
    for day in "1234":
        tail.path.unlink(missing_ok=True)
        tail.path.symlink_to(f"app-2025010{day}.log")
        tail.append(f"{day}\n")
        found += tail() if day in "14" else []
    tail.close()
    assert found == list("1234")
