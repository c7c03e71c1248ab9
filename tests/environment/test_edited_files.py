import os

from rocm_doctor.core.machine.snapshot import Package
from rocm_doctor.environment.package_files import edited_files


def test_a_record_without_hashes_shows_an_edit_by_its_time(tmp_path):
    (record := tmp_path / "a-1.dist-info").mkdir()
    (record / "RECORD").write_text("edited.py,,\nuntouched.py,,\n")
    installed = (record / "RECORD").stat().st_mtime
    for name, time in (("edited.py", installed + 60), ("untouched.py", installed - 1)):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time, time))
    package = Package(name="a", version="1", location=str(tmp_path), info=record.name)
    assert edited_files(package) == (str(tmp_path / "edited.py"),)
