"""`heal -- PAGE`: a tutorial cannot be run, so say what it lacks, and offer our recipe with its settings."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_doctor.core.files.kinds import kind_of
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import shell
from rocm_doctor.files.checking import for_files
from rocm_doctor.files.correcting import correct
from rocm_doctor.files.excerpt import Unit
from rocm_doctor.files.pages.blocks import is_page
from rocm_doctor.files.reader import read_job
from rocm_doctor.files.saved_files import SavedFiles, load_text
from rocm_doctor.healing.fragments import fragments_of
from rocm_doctor.healing.options import JobHealOptions
from rocm_doctor.healing.result import JobHealResult
from rocm_doctor.machine.diagnosis import Request, examine
from rocm_doctor.system.user_files import naming_write_errors, write_file, write_numbered
from rocm_doctor.workflows.dialogue import Dialogue, Question


def lone_file(words: Sequence[str]) -> str | None:
    """Name the file that a command consists of, with or without a Python to run it."""
    is_alone = bool(words) and len(words) <= 1 + os.path.basename(words[0]).startswith("python")
    return words[-1] if is_alone and kind_of(words[-1]) and os.path.isfile(words[-1]) else None


def is_tutorial(name: str) -> bool:
    kind = kind_of(name) or ""
    return kind == "markdown" or is_page(kind, Unit(name, None, load_text(Path(name)).text).excerpt())


def heal_page(name: str, request: Request, options: JobHealOptions, dialogue: Dialogue) -> JobHealResult:
    page, files = Path(name), SavedFiles()
    case = examine(for_files(request, [page], here=False)[0], dialogue.cancel)
    correct([page], case, lambda finding: finding.severity != "info", (), here=False, files=files)
    fragments = fragments_of(read_job([page], case.tables, files, here=False))
    result = JobHealResult(verdict="fail", outcome="not-proven", command=shell(name), fragments=fragments)
    recipe = (options.copy or Path(page.name)).with_suffix(".toml")
    offer = Question("offer", _("Write our recipe with its settings to {path}?").format(path=recipe), [fragments])
    if not fragments.lacks:
        script = str(options.copy or page.with_suffix(".ipynb"))
        steps = (case.bare_command("fix", name, "-o", script), f"{case.bare_command('heal')} -- {shell(script)}")
        return replace(result, next_command=" && ".join(steps))
    if not ((options.copy and not recipe.exists()) or dialogue.consent.yes or dialogue.agrees(offer)):
        go_ahead = dialogue.refuse()
        return replace(result, status="refused", go_ahead=go_ahead, next_command=go_ahead if dialogue.command else None)
    if recipe == options.copy:
        write_file(recipe, fragments.recipe, overwrite=True)
    elif not os.path.lexists(recipe):
        write_file(recipe, fragments.recipe)
    elif recipe.read_bytes() != fragments.recipe.encode():  # --yes replaces only a file that the user has named.
        with naming_write_errors(recipe):
            recipe = write_numbered(recipe.parent, recipe.stem, ".toml", fragments.recipe)
    step = case.bare_command("heal", "--recipe", str(recipe), "--output", f"{recipe.with_suffix('')}-run")
    return replace(result, status="applied", written=(str(recipe),), next_command=step)
