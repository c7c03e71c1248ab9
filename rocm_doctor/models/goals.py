"""Make the goal that rules judge against from a recipe, a model and the user's files."""

import contextlib
import os
from pathlib import Path

import msgspec

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.models.goal import Goal, GoalOfFiles
from rocm_doctor.core.models.recipe import DEFAULT, HUB_ID, NOT_GEMMA, TINY
from rocm_doctor.core.tables import Model, Tables
from rocm_doctor.core.versions import name_of
from rocm_doctor.models.sizes import known_architecture, measure, read_architecture, size_of, stored_bits
from rocm_doctor.tables.recipes import load_recipe


def known_model(model_id: str, tables: Tables) -> Model | None:
    wanted = model_id.lower()
    return next((row for name, row in tables.models.items() if wanted in map(str.lower, (name, *row.aliases))), None)


def load_goal(recipe: str | None, model: str | None, tables: Tables, cached: Path | None = None) -> Goal:
    """Make the goal of a recipe and a model, or the default one. `cached` holds a hub model's config.json."""
    chosen = load_recipe(recipe or DEFAULT)
    model_id = model or chosen.model
    local = model_id != TINY and Path(model_id).is_dir()
    architecture, bits = None, None
    if local:
        size: Model | None = measure(Path(model_id))
    elif HUB_ID.fullmatch(model_id):
        size = known_model(model_id, tables)
        architecture = known_architecture(size) if size else None
    else:
        raise InputError(_("{model} is neither a folder nor a model id.").format(model=model_id))
    if folder := Path(model_id) if local else None if size else cached:
        with contextlib.suppress(InputError):  # Only the trials cannot do without these, and they say so.
            size, bits = size_of(folder), stored_bits(folder)
            architecture = read_architecture(folder)
    if not recipe and size and not size.model_type.startswith("gemma4"):
        chosen = load_recipe(NOT_GEMMA)
    return Goal(
        requirements=chosen.requirements,
        model_id=model_id,
        model=size,
        architecture=architecture,
        model_asked=bool(recipe or model),
        model_on_disk=local or model_id == TINY,
        four_bit=chosen.four_bit,
        stored_bits=bits,
        precision=chosen.training.precision,
    )


def job_goal(
    job: GoalOfFiles, recipe: str | None, model: str | None, tables: Tables, cached: Path | None = None
) -> Goal:
    """Make the goal of a job. `--recipe` and `--model` come before its files."""
    goal = load_goal(recipe or (None if job.is_gemma4 or model else NOT_GEMMA), model, tables, cached)
    floors = goal.requirements
    if job.has_own_trainer:
        used = {"torch", *(("transformers", *map(name_of, job.requirements)) if job.is_gemma4 else ())}
        floors = tuple(text for text in floors if name_of(text) in used)
    goal = msgspec.structs.replace(goal, requirements=(*floors, *job.requirements), of_files=job.requirements)
    if model or not job.model_id:
        return goal
    return msgspec.structs.replace(
        goal,
        model_id=job.model_id,
        model=job.model,
        architecture=job.architecture,
        model_asked=True,
        model_of_files=True,
        model_on_disk=os.path.isdir(job.model_id),
        four_bit=job.four_bit,
    )


def judged_goal(goal: Goal, tables: Tables) -> Goal:
    """Choose whose operations to try. The tiny recipe stands in for the default model, unless its model is named."""
    return load_goal(None, None, tables) if goal.model_id == TINY and "--model" not in goal.options else goal
