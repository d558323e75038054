"""A full disk, a second process or a damaged cache leaves no half of a file and no mixed set."""

import contextlib
import errno
import fcntl
import json
import os
import resource
import threading
from pathlib import Path

import pytest

import piton
from piton.capture import Capture
from piton.support import files
from piton.tune.journal import Journal

STORED = Path(__file__).parents[1] / "stored"
TIMED = {"cycles": 1234, "duration_us": 0.7, "uncalibrated": []}


@contextlib.contextmanager
def room_for(most_bytes):
    """Python ignores SIGXFSZ, so a longer file fails as it would on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_full_disk_leaves_the_earlier_profile_as_it_was(tmp_path):
    profile = piton.Profile.load(STORED)
    profile.save(tmp_path)
    before, profile.chip = contents(tmp_path), "another"
    # There is room for profile.json, but not for the page.
    with pytest.raises(OSError, match=r"cannot write .*report\.html"), room_for(30_000):
        profile.save(tmp_path)
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_the_earlier_capture_as_it_was(tmp_path):
    capture, path = Capture.load(STORED / "scale.piton"), tmp_path / "a.piton"
    path.write_bytes(earlier := (STORED / "scale.piton").read_bytes())
    with pytest.raises(OSError, match=r"cannot write .*a\.piton") as caught, room_for(1000):
        capture.save(path)
    assert caught.value.errno == errno.EFBIG
    assert contents(tmp_path) == {path: earlier}


def test_a_folder_that_cannot_be_written_is_found_before_a_run(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"cannot write .*file/out: Not a directory"):
        files.prepare_folder(tmp_path / "file/out")
    with pytest.raises(OSError, match="cannot write"), room_for(0):
        files.prepare_folder(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"cannot write .*missing/plot\.svg"):
        files.write_whole(tmp_path / "missing/plot.svg", "")
    assert os.listdir(tmp_path) == ["file"]


def test_only_plain_files_are_replaced_and_links_are_followed(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to(target := tmp_path / ("长" * 85))
    with pytest.raises(OSError, match="pipe: it is not a plain file"):
        files.write_together(tmp_path, [("link", "new"), ("pipe", "new")])
    assert (tmp_path / "pipe").is_fifo() and not target.exists()
    files.write_whole(tmp_path / "link", "new")
    assert target.read_text() == "new"


def test_a_set_of_files_waits_for_another_writer_of_its_folder(tmp_path):
    other = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(other, fcntl.LOCK_EX)
    writer = threading.Thread(target=files.write_together, args=(tmp_path, [("a", "ours")]))
    writer.start()
    writer.join(0.1)
    (tmp_path / "a").write_text("theirs")
    os.close(other)
    writer.join()
    assert contents(tmp_path) == {tmp_path / "a": b"ours"}


def test_ctrl_c_between_two_renames_does_not_mix_two_sets_of_files(tmp_path, monkeypatch):
    replace = os.replace

    def interrupted(*paths):
        replace(*paths)
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        files.write_together(tmp_path, dict.fromkeys("abc", "new").items())
    assert contents(tmp_path) == {tmp_path / name: b"new" for name in "abc"}


def test_searches_that_share_a_journal_keep_their_own_results(tmp_path):
    path = tmp_path / "journal"
    one, other = Journal(path, "one"), Journal(path, "other")
    one.add("key", TIMED)
    other.add("key", TIMED | {"cycles": 99})
    one.add("late", TIMED)
    one, other = Journal(path, "one"), Journal(path, "other")
    assert (one.get("key"), one.get("late")) == (TIMED, TIMED)
    assert (other.get("key")["cycles"], other.get("late")) == (99, None)


def test_damage_to_a_journal_costs_only_the_lines_that_it_hits(tmp_path):
    journal = Journal(path := tmp_path / "journal", "search")
    for key in "abcd":
        journal.add(key, TIMED)
    _, a, b, c, d = path.read_bytes().split(b"\n")
    path.write_bytes(
        b"\n".join([b"\0\xff" * 9, a.replace(b"1234", b"1284"), b, b"[" * 9999, c, d[:-9]])
    )
    Journal(path, "search").add("e", TIMED)
    assert Journal(path, "search").earlier == set("bce")


def test_a_full_disk_leaves_no_half_line_in_a_journal(tmp_path):
    journal = Journal(path := tmp_path / "journal", "search")
    journal.add("a", TIMED)
    with pytest.raises(OSError, match="cannot write"), room_for(path.stat().st_size + 20):
        journal.add("b", TIMED)
    assert len([json.loads(line) for line in path.read_text().split("\n")]) == 2
