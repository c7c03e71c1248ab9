import csv
import io
import json
import os
import tarfile
from pathlib import Path

from rocm_doctor.environment.tasks import TaskRunner
from rocm_doctor.smoke_run.plan import SmokeOptions
from rocm_doctor.smoke_run.row_loading import load_rows
from rocm_doctor.smoke_run.trainer_task import Trainer
from rocm_doctor.tables.recipes import load_recipe

FIXTURES = Path(__file__).parent / "fixtures"


def released_run(commit, folder):
    """Unpack a run's folder, just as that commit's `smoke` left it."""
    with tarfile.open(FIXTURES / "released-runs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / f"run-{commit}"


def gates_with(status, result):
    return [gate.id for gate in result.gates if gate.status == status]


def finding_ids(result):
    return [finding.id for finding in result.findings]


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def rows_of(path, recipe="gemma4-tiny", python="python", on_event=lambda event: None, **options):
    """Only Parquet needs a `python`."""
    trainer = Trainer(TaskRunner(str(python), os.environ), on_event)
    return load_rows(load_recipe(recipe), path, SmokeOptions(data=path, **options), trainer)


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def delimited(rows, delimiter=",", **options):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), delimiter=delimiter, **options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def pairs(split):
    return sorted((row.prompt, row.completion) for row in split.train + split.test)
