"""Get a run's rows: the built-in ones, or a file's through the examined environment's `datasets`."""

import tempfile
from pathlib import Path

import msgspec

from rocm_doctor.core.errors import DoctorError, InputError
from rocm_doctor.core.facts.recipe import Recipe
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import MIB, last_line, size
from rocm_doctor.environment.tasks import Task
from rocm_doctor.proof.inputs.hub_caches import FORMATS, data_files
from rocm_doctor.proof.inputs.rows import Split, Table, split_tables
from rocm_doctor.proof.inputs.sentences import built_in
from rocm_doctor.proof.progress import SmokeProgress
from rocm_doctor.proof.smoke_plan import SmokeOptions
from rocm_doctor.proof.trainer_task import OFFLINE, Trainer
from rocm_doctor.recipes.trainer.protocol import Failure

MAX_BYTES = 512 * MIB
MOST_ROWS = 20_000  # A larger file is sampled: no smoke run sees more.
TIMEOUT_SECONDS = 300


class _Read(msgspec.Struct):
    failure: Failure | None = None


def read_table(file: Path, trainer: Trainer) -> Table:
    if (length := file.stat().st_size) > MAX_BYTES:
        message = _("{file} is larger than {limit}. A smoke run needs only a few thousand rows of it.")
        raise InputError(message.format(file=file, limit=size(MAX_BYTES)))
    if not length:
        raise InputError(_("{file} is empty.").format(file=file))
    seen = _Read()
    with tempfile.TemporaryDirectory(prefix="rocm-doctor-") as scratch:
        output = Path(scratch, "table.json")
        arguments = {"file": str(file), "kind": FORMATS[file.suffix.lower()], "most_rows": MOST_ROWS}
        outcome = trainer.run(Task("read", arguments | {"output": str(output)}, _Read, TIMEOUT_SECONDS, OFFLINE), seen)
        if outcome.state == "ok":
            return msgspec.structs.replace(msgspec.json.decode(output.read_bytes(), type=Table), file=str(file))
    failure = seen.failure or Failure("raised", outcome.signal or last_line(outcome.stderr))
    if failure.kind == "raised":
        message = _("The datasets library of {python} does not work: {error}\nRun: rocm-doctor check")
        raise DoctorError(message.format(python=trainer.runner.python, error=failure.detail or outcome.state))
    reasons = {
        "encoding": _("it is not UTF-8. Save it again as UTF-8."),
        "no-header": _("it has no header that names two columns, such as text,label."),
    }
    reason = reasons.get(failure.kind, failure.detail.strip())
    raise InputError(_("Cannot read {file}: {reason}").format(file=file, reason=reason))


def load_rows(recipe: Recipe, path: Path | None, options: SmokeOptions, trainer: Trainer) -> Split:
    free_form = recipe.task == "text"
    if not path:
        return built_in(recipe.data.test_rows, options.seed, free_form=free_form)
    trainer.on_event(SmokeProgress(recipe=recipe.name, phase="data", detail=str(path)))
    train, test = data_files(path)
    given = [name.strip() for name in (options.labels or "").split(",") if name.strip()]
    return split_tables(
        read_table(train, trainer),
        read_table(test, trainer) if test else None,
        free_form=free_form,
        test_rows=recipe.data.test_rows,
        seed=options.seed,
        given_labels=given or (() if options.data else recipe.data.labels),
        recipe_labels=recipe.data.labels,
    )
