"""Write the wheels that stand beside a project's file."""

from collections.abc import Mapping
from pathlib import Path

from rocm_doctor.projects.pins import WHEELS
from rocm_doctor.system.rights import blend_in, is_root_visiting
from rocm_doctor.system.user_files import naming_write_errors, write_file


def write_wheels(folder: Path, wheels: Mapping[Path, bytes]) -> None:
    """Write them under a project's folder, and leave all its wheels usable by that folder's owner."""
    for path, data in wheels.items():
        with naming_write_errors(folder / WHEELS):
            (folder / WHEELS).mkdir(exist_ok=True)
        write_file(folder / path, data, overwrite=True)
    if (folder / WHEELS).is_dir() and is_root_visiting(folder):
        blend_in(folder / WHEELS, folder)
