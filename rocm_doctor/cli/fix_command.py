from typing import Any

import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.help_page import TranslatedCommand
from rocm_doctor.cli.terminal import terminal
from rocm_doctor.workflows.option_values import gathered


@click.command(cls=TranslatedCommand, epilog="rocm-doctor fix --dry-run --python ~/venv")
@click.argument("named", metavar="[IDS]...", nargs=-1, callback=options.known_ids)
@click.option(
    "--only", metavar="ID", multiple=True, callback=options.known_ids,
    help="Choose this fix, without consent to anything that is not safe. May be repeated.",
)  # fmt: skip
@options.python_option
@click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")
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
def fix(as_json: bool, **given: Any) -> int:
    """Repair what `check` finds, as one change that `undo` takes back.

    --yes applies the safe fixes. One that needs consent must be named among IDS, or confirmed at the prompt.
    """
    from rocm_doctor.diagnosis.machine import Request
    from rocm_doctor.workflows import fix as workflow
    from rocm_doctor.workflows.summaries import after_fix_lines

    result, diagnosis = workflow.fix(gathered(Request, given), gathered(workflow.FixOptions, given), terminal(given))
    if as_json:
        output.emit_json(result)
    else:
        output.show(after_fix_lines(result, diagnosis.case))
    return int(not result.ok)
