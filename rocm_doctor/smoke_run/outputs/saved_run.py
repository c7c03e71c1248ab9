"""Save and load run.json, from which a run can be judged and evaluated again."""

from pathlib import Path

import msgspec

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.smoke_record import VERSION, Record
from rocm_doctor.system.state_folder import state_home
from rocm_doctor.system.trees import write_durably

FILE = "run.json"


def load_record(folder: Path) -> Record:
    try:
        document = msgspec.json.decode((folder / FILE).read_bytes(), type=dict[str, object])
        if isinstance(version := document.get("version"), int) and version > VERSION:
            raise ValueError(_("it has version {version}, which needs a newer rocm-doctor").format(version=version))
        return msgspec.convert(document, Record)
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise InputError(_("Cannot open the run in {folder}: {error}").format(folder=folder, error=error)) from error


def save_record(record: Record) -> None:
    write_durably(Path(record.job.folder, FILE), msgspec.json.encode(record))


def runs_folder() -> Path:
    return state_home() / "smoke"


def saved_runs() -> list[Path]:
    """List the folders of the runs that have trained, oldest first."""
    return [file.parent for file in sorted(runs_folder().glob(f"[0-9]*/{FILE}"), key=lambda file: file.stat().st_mtime)]
