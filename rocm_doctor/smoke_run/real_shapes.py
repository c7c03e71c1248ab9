"""The run at real shapes: a few steps of a model that is not on disk, with random weights in place of its own."""

import itertools
from typing import Any

from msgspec.structs import replace

from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.models.memory_estimate import estimate
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.core.tables import Model
from rocm_doctor.rows.sentences import built_in
from rocm_doctor.rows.splitting import Split
from rocm_doctor.smoke_run.plan import PlannedRun, SmokePlan, shortage

NAME = "real-shapes"  # Of its folder, and in place of a recipe's.
STEPS = 20  # The observer slows the first ten.
SENTENCES_IN_A_ROW = (1, 1, 2, 2, 2, 3, 3, 7)  # About 20 words on average, and 55 at most, like the emotion rows.


def at_real_shapes(run: PlannedRun) -> PlannedRun:
    return replace(run, random_weights=True, model_folder=None, downloads=())


def why_not(run: PlannedRun, plan: SmokePlan, case: Case) -> str | None:
    """Say why this machine cannot train the run's model at its real shapes."""
    if plan.expected == "cpu":
        return _("It needs a GPU.")
    if run.size and run.size.full_attention_every:
        return shortage(at_real_shapes(run), plan, case)
    if not (plan.options.model or plan.options.recipe):
        return _("No Gemma 4 fits this machine.")
    return _("The tables do not have all the shapes of {model}.").format(model=run.model_id)


def configuration(model: Model) -> dict[str, Any]:
    """Give the arguments of transformers' Gemma4Config."""
    kinds = ["sliding_attention"] * (model.full_attention_every - 1) + ["full_attention"]
    sizes = {
        "num_hidden_layers": model.layers,
        "layer_types": list(itertools.islice(itertools.cycle(kinds), model.layers)),
        "hidden_size": model.hidden,
        "vocab_size": model.vocabulary,
        "vocab_size_per_layer_input": model.vocabulary,
    }
    return {"text_config": model.config | sizes, **model.towers}


def stand_in_rows(run: PlannedRun, seed: int) -> Split:
    """Make rows of a usual length from the built-in sentences, in place of a data set that is not on disk."""
    rows = built_in(run.recipe.data.test_rows, seed, free_form=run.recipe.task == "text")
    counted = zip(rows.train, itertools.cycle(SENTENCES_IN_A_ROW))
    return rows._replace(train=[replace(row, prompt=" ".join([row.prompt] * count)) for row, count in counted])


def estimated_vram(record: Record, model: Model | None) -> int | None:
    """Estimate the VRAM for the settings and the longest row that the run ended up with."""
    job, settings, trained = record.job, record.observed.settings, record.observed.trained
    if not (model and job.gpu and settings and trained):
        return None
    return estimate(
        model,
        job.dtype,
        four_bit=job.four_bit,
        partly_in_ram=job.partly_in_ram,
        batch=settings.batch,
        length=trained.longest_row,
        rank=job.rank,
        checkpointing=settings.checkpointing,
    ).vram_bytes
