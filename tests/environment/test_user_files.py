import errno
import json
import os
import resource
import signal
import subprocess
import sys

import pytest

from rocm_doctor.core.errors import InputError
from rocm_doctor.system.user_files import write_file, write_numbered
from tests.support.command import doctor

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "rows.json").write_text("mine")
    return path


def refusing(number):
    def refuse(*_arguments):
        raise OSError(number, os.strerror(number))

    return refuse


def test_a_file_with_other_content_needs_leave(file):
    with pytest.raises(InputError, match="--yes replaces it"):
        write_file(file, "ours")
    write_file(file, "mine")
    assert file.read_text() == "mine"


def test_a_link_stays_a_link_and_its_target_keeps_its_mode(file, tmp_path):
    file.chmod(0o750)
    (link := tmp_path / "link").symlink_to(file.name)
    with file.open() as reader:
        write_file(link, "ours", overwrite=True)
        assert reader.read() == "mine"
    assert (link.is_symlink(), file.read_text(), file.stat().st_mode & 0o777) == (True, "ours", 0o750)
    assert sorted(os.listdir(tmp_path)) == ["link", "rows.json"]


def test_a_copy_is_as_private_as_its_original_and_may_have_the_longest_name(file, tmp_path):
    file.chmod(0o500)
    write_file(copy := tmp_path / ("x" * 255), "ours", like=file)
    assert copy.stat().st_mode & 0o777 == 0o700


@as_root
def test_root_leaves_old_and_new_files_to_the_user(file, tmp_path):
    os.chown(file, 1234, 1235)
    os.chown(tmp_path, 1236, 1237)
    write_file(file, "ours", overwrite=True)
    write_file(new := tmp_path / "new", "ours")
    assert [(path.stat().st_uid, path.stat().st_gid) for path in (file, new)] == [(1234, 1235), (1236, 1237)]


@pytest.mark.parametrize("text", ["a", "a longer text"])
def test_a_file_that_is_mounted_by_itself_is_written_into(file, tmp_path, monkeypatch, text):
    monkeypatch.setattr(os, "replace", refusing(errno.EBUSY))
    write_file(file, text, overwrite=True)
    assert (file.read_text(), os.listdir(tmp_path)) == (text, ["rows.json"])


@pytest.mark.parametrize("name", ["rows.json", "new.json"])
def test_a_full_disk_leaves_nothing_cut(file, tmp_path, name):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    ran = doctor("tables", "--export", tmp_path / name, "--yes", preexec_fn=limit)
    assert (ran.returncode, "Cannot write" in ran.stderr) == (2, True)
    assert (file.read_text(), os.listdir(tmp_path)) == ("mine", ["rows.json"])


def test_a_named_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_file(pipe, "ours")
        assert (reader.read(), pipe.is_fifo()) == ("ours", True)


def test_standard_output_gets_the_document_alone_and_is_appended_to(file):
    with file.open("a") as log:
        words = ("snapshot", "/dev/stdout", "--static", "--python", sys.executable)
        doctor(*words, capture_output=False, stdout=log, stderr=subprocess.DEVNULL)
    assert file.read_text().startswith("mine{")
    assert json.loads(file.read_text()[4:])["doctor"]


def test_a_snapshot_replaces_only_a_snapshot_unasked(file):
    file.write_text(mine := '{"schema": 1, "rows": []}')
    words = ("snapshot", file, "--static", "--python", sys.executable)
    assert (doctor(*words).returncode, file.read_text()) == (2, mine)
    assert doctor(*words, "--yes").returncode == 0
    assert doctor(*words, "--label", "again").returncode == 0
    assert json.loads(file.read_text())["label"] == "again"


def test_a_numbered_file_never_replaces_an_earlier_one(tmp_path):
    names = [write_numbered(tmp_path / "reports", "error", ".md", text).name for text in "aba"]
    assert names == ["error-1.md", "error-2.md", "error-1.md"]


def test_a_private_file_is_for_its_owner_alone(tmp_path):
    report = write_numbered(tmp_path / "reports", "error", ".md", "text", private=True)
    assert not (report.stat().st_mode | report.parent.stat().st_mode) & 0o077
