from typing import Any

import click

from rocm_doctor.cli import options
from rocm_doctor.cli.terminal import deliver, for_python, terminal
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _


@options.command("rocm-doctor undo --python ~/venv")
@click.argument("change", type=int, required=False)
@options.python_option
@options.yes_option
@click.option("--keep-later", is_flag=True, help="Leave what was changed or is needed since, and take back the rest.")
@click.option("--force", is_flag=True, help="Go back even over later changes, which are then kept aside.")
@click.option("--settings", is_flag=True, help="Take out all our variables, cures and guard, even with no history.")
@options.allow_system_option
@options.json_option
def undo(change: int | None, python: str | None, keep_later: bool, force: bool, as_json: bool, **given: Any) -> int:
    """Take back the latest change, or number CHANGE of `history`, byte for byte and with no network."""
    from rocm_doctor.environment.environment import Environment
    from rocm_doctor.workflows import undo as workflow

    if keep_later and force:
        raise InputError(_("Choose one of --keep-later and --force."))
    if given["settings"] and (change is not None or keep_later or force):
        raise InputError(_("--settings takes no number of a change, and neither --keep-later nor --force."))
    environment, dialogue = Environment.find(python), terminal(given)
    if given["settings"]:
        result = workflow.clear_settings(environment, dialogue)
    else:
        result = workflow.undo(
            environment, change, "displace" if force else "keep" if keep_later else "refuse", dialogue
        )
    deliver(result, as_json, for_python({"python": python}, "check") if result.undone or result.transaction else None)
    return int(bool(result.go_ahead))
