"""A run's folder: what goes into it before training, and what is left in it afterwards."""

import shutil
import tempfile
import time
from pathlib import Path

import msgspec

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.models.memory_estimate import token_bytes
from rocm_doctor.core.models.recipe import TINY
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.models.hub_caches import hub_id_of
from rocm_doctor.models.sizes import measure
from rocm_doctor.recipes.trainer import row_format
from rocm_doctor.recipes.trainer.protocol import TEXT_PROJECTIONS, Job
from rocm_doctor.reports.documents import to_json
from rocm_doctor.rows.splitting import Split
from rocm_doctor.smoke_run import real_shapes
from rocm_doctor.smoke_run.outputs.model_card import model_card
from rocm_doctor.smoke_run.outputs.report_page import html_page
from rocm_doctor.smoke_run.outputs.saved_run import FILE, runs_folder, save_record
from rocm_doctor.smoke_run.outputs.training_script import MODULES, training_script
from rocm_doctor.smoke_run.plan import PlannedRun, SmokePlan
from rocm_doctor.smoke_run.result import SmokeResult
from rocm_doctor.system.user_files import write_file
from rocm_doctor.tables.recipes import BUILT_IN, suited_recipe

OUTPUTS = ("train.py", "adapter")
REPORTS = ("report.html", "result.json")
WORKING_FILES = (FILE, "train.jsonl", "test.jsonl", "model", "output.log", real_shapes.NAME, *MODULES)


def check_unused(plan: SmokePlan) -> None:
    folder, names = plan.options.output, [*OUTPUTS, *REPORTS, *WORKING_FILES, *([TINY] if len(plan.runs) > 1 else [])]
    if folder and (taken := [name for name in names if (folder / name).exists()]):
        message = _("{folder} already holds {name}, which would be overwritten. Name another --output.")
        raise InputError(message.format(folder=folder, name=taken[0]))


def _new_folder(run: PlannedRun, plan: SmokePlan) -> Path:
    if output := plan.options.output:
        folder = output.absolute() / (real_shapes.NAME if run.random_weights else "" if run is plan.runs[-1] else TINY)
        folder.mkdir(parents=True, exist_ok=True)
        return folder
    runs = runs_folder()
    runs.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=runs))


def start_record(run: PlannedRun, plan: SmokePlan, rows: Split, model: Path | None, budget: float) -> Record:
    recipe = suited_recipe(run.recipe, rows.account.form, bool(rows.labels))
    options, dtype = plan.options, run.precisions[0]
    size = measure(model) if model else run.size
    folder = _new_folder(run, plan)
    for name, part in (("train", rows.train), ("test", rows.test)):
        write_file(folder / f"{name}.jsonl", msgspec.json.Encoder().encode_lines(part))
    labels = ", ".join(rows.labels)
    steps = run.steps if recipe.training == run.recipe.training else options.steps or recipe.training.steps
    own_folder = model and Path(run.model_id).is_dir()
    job = Job(
        folder=str(folder),
        model=str(model or folder / "model"),
        base="model" if not model else (hub_id_of(model) or str(model)) if own_folder else run.model_id,
        build_tiny=not (model or run.random_weights),
        shapes=real_shapes.configuration(size) if size and run.random_weights else None,
        gpu=plan.expected != "cpu",
        dtype=dtype,
        four_bit=recipe.four_bit,
        partly_in_ram=run.partly_in_ram,
        labels=list(rows.labels),
        chat=recipe.data.chat,
        system=recipe.data.system.replace("{labels}", labels),
        prompt=recipe.data.prompt.replace("{labels}", labels),
        max_length=recipe.training.max_length,
        format_version=row_format.FORMAT_VERSION,
        shortest=recipe.training.shortest,
        rank=recipe.lora.rank,
        alpha=recipe.lora.alpha,
        dropout=recipe.lora.dropout,
        targets=recipe.lora.targets or TEXT_PROJECTIONS,
        learning_rate=recipe.training.learning_rate,
        batch=-(-recipe.training.batch // options.ranks) * options.ranks,
        ranks=options.ranks,
        checkpointing=recipe.training.checkpointing,
        steps=min(steps, real_shapes.STEPS) if run.random_weights else steps,
        seed=options.seed,
        seconds=budget,
        ram_bytes=plan.ram_bytes,
        token_bytes=token_bytes(size, dtype, checkpointing=False) if size else 0,
        checkpointed_token_bytes=token_bytes(size, dtype, checkpointing=True) if size else 0,
    )
    return Record(
        recipe=real_shapes.NAME if run.random_weights else recipe.name,
        model_id=run.model_id,
        data=str(run.data_path) if options.data or recipe.data.path else recipe.data.id,
        train_rows=len(rows.train),
        truths=[row.completion if rows.labels else "" for row in rows.test],
        expected=plan.expected,
        gpu_mask=plan.gpu_mask,
        min_steps=recipe.training.min_steps,
        budget=budget,
        job=job,
        account=None if run.random_weights else rows.account,
        findings=list(run.reasons),
    )


def _copy_module(name: str, folder: Path) -> None:
    write_file(folder / name, (BUILT_IN / "trainer" / name).read_bytes(), overwrite=True)


def _keep(record: Record, result: SmokeResult) -> None:
    """Write the record, the model card and the script. A file that the user may have edited is left alone."""
    folder = Path(record.job.folder)
    card = folder / record.job.adapter / "README.md"
    if record.observed.after and card.parent.is_dir() and not card.exists():
        write_file(card, model_card(record, result))
        if record.job.partly_in_ram and not (folder / "savings.py").exists():  # The card's code imports it.
            _copy_module("savings.py", folder)
    if record.scored_only:
        return
    save_record(record)
    if record.job.shapes:  # Its configuration and tokenizer could be taken for a model.
        shutil.rmtree(record.job.model, ignore_errors=True)
    elif result.passed and not (folder / "train.py").exists():
        for name in MODULES:
            _copy_module(name, folder)
        write_file(folder / "train.py", training_script(record))


def save(record: Record, result: SmokeResult) -> SmokeResult:
    """Write the run's files, and return the result with their names. Mere scores get a folder of their own."""
    _keep(record, result)
    folder = Path(record.job.folder, f"{record.job.adapter}-scores" if record.scored_only else "")
    folder.mkdir(exist_ok=True)
    files = (*(name for name in OUTPUTS if (folder / name).exists()), *REPORTS)
    result = msgspec.structs.replace(result, folder=str(folder), files=files)
    write_file(folder / "result.json", to_json(result), overwrite=True)
    write_file(folder / "report.html", html_page(result), overwrite=True)
    return result
