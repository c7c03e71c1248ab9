import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.terminal import terminal
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _


@click.command(epilog="Example: rocm-doctor undo --python ~/venv")
@click.argument("change", type=int, required=False)
@options.python_option
@options.yes_option
@click.option("--keep-later", is_flag=True, help="Leave what was changed or is needed since, and take back the rest.")
@click.option("--force", is_flag=True, help="Go back even over later changes, which are then kept aside.")
@options.allow_system_option
@options.json_option
def undo(
    change: int | None, python: str | None, yes: bool, keep_later: bool, force: bool, allow_system: bool, as_json: bool
) -> int:
    """Take back the latest change, or number CHANGE of `history`, byte for byte and with no network."""
    from rocm_doctor.environment.environment import Environment
    from rocm_doctor.workflows import undo as workflow

    if keep_later and force:
        raise InputError(_("Choose one of --keep-later and --force."))
    dialogue = terminal(yes=yes, allow_system=allow_system)
    result = workflow.undo(
        Environment.find(python), change, "displace" if force else "keep" if keep_later else "refuse", dialogue
    )
    if as_json:
        output.emit_json(result)
    return int(bool(result.go_ahead))
