import os
import re
from pathlib import Path
from typing import Any

import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.terminal import deliver, show_go_ahead, terminal
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.workflows.option_values import gathered

_PATH = re.compile("[./A-Z]")  # No id has any of these.


@options.command("rocm-doctor fix --dry-run --python ~/venv")
@click.argument("words", metavar="[IDS|FILES]...", nargs=-1)
@click.option(
    "--only", metavar="ID", multiple=True, callback=options.known_ids,
    help="Choose this fix, without consent to anything that is not safe. May be repeated.",
)  # fmt: skip
@options.python_option
@options.from_option
@click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")
@click.option("--output", "-o", type=click.Path(path_type=Path), help="Write a file's corrected copy here.")
@options.files_only_option
@options.yes_option
@options.allow_system_option
@options.index_url_option
@options.torch_index_option
@options.static_option
@options.recipe_option
@options.model_option
@options.gpu_option
@options.tables_option
@options.ignore_option
@options.json_option
def fix(words: tuple[str, ...], as_json: bool, **given: Any) -> int:
    """Repair what `check` finds, as one change that `undo` takes back.

    --yes applies the safe fixes. One that needs consent must be named among IDS, or confirmed at the prompt.

    With FILES, or a folder, it corrects those for this GPU, and leaves the environment alone.
    """
    from rocm_doctor.machine.diagnosis import Request
    from rocm_doctor.rules.pages import known_ids, pages

    files = tuple(Path(word) for word in words if word not in pages() and (os.path.lexists(word) or _PATH.search(word)))
    given["named"] = known_ids(word for word in words if word in pages() or Path(word) not in files)
    if files:
        from rocm_doctor.workflows.fix_files import FileFixOptions, fix_files

        chosen = gathered(FileFixOptions, given | {"files": files, "only": (*given["named"], *given["only"])})
        corrected = fix_files(gathered(Request, given), chosen, terminal(given))
        if corrected.status == "previewed" and not as_json:
            show_go_ahead(terminal(given))
        deliver(corrected, as_json)
        return int(not corrected.ok)
    if given["output"] or given["files_only"]:
        raise InputError(_("--output and --files-only need a file to correct."))
    from rocm_doctor.display.summaries import after_fix_lines
    from rocm_doctor.workflows import fix as workflow

    result, diagnosis = workflow.fix(gathered(Request, given), gathered(workflow.FixOptions, given), terminal(given))
    if as_json:
        output.emit_json(result)
    else:
        output.show(after_fix_lines(result, diagnosis.case))
        if result.status == "previewed" and not given["snapshot_file"]:
            show_go_ahead(terminal(given))
    return int(not result.ok)
