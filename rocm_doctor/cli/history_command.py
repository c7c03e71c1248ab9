from pathlib import Path
from typing import Any

import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.terminal import deliver, for_python, terminal, warn_if_interrupted
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.reports.lines import Line, remark_lines


@options.command("rocm-doctor history --prune --keep 1")
@options.python_option
@click.option("--all", "everywhere", is_flag=True, help="Of every environment, deleted ones included.")
@click.option("--prune", is_flag=True, help="Delete what is kept. Those changes can then no longer be undone.")
@click.option(
    "--keep", metavar="N", type=click.IntRange(0), default=0, help="With --prune, spare the newest N changes."
)
@click.option(
    "--export", "file", type=click.Path(dir_okay=False, path_type=Path),
    help="Write the changes that stand as one file, for `heal --from`.",
)  # fmt: skip
@click.option("--format", "form", type=click.Choice(["json", "dockerfile"]), help="Of that file. Default: by its name.")
@click.option(
    "--wheels", type=click.Path(file_okay=False, path_type=Path), help="With --export, also pack its wheels here."
)
@options.yes_option
@options.json_option
def history(python: str | None, everywhere: bool, prune: bool, keep: int, as_json: bool, **given: Any) -> int:
    """List the changes made to an environment, and the disk space that undoing them needs."""
    from rocm_doctor.changes import history as records
    from rocm_doctor.display.history import history_lines
    from rocm_doctor.environment.environment import Environment
    from rocm_doctor.workflows import undo

    if any(given[name] for name in ("file", "form", "wheels")):
        from rocm_doctor.workflows.repeat import export

        if everywhere or prune or not given["file"]:
            raise InputError(_("--format and --wheels need --export, which takes neither --all nor --prune."))
        deliver(export(python, given["file"], given["form"], given["wheels"], terminal(given)), as_json)
        return 0
    environment = None if everywhere else Environment.find(python)
    if environment:
        warn_if_interrupted(environment.python)
    result = undo.prune(environment, keep, terminal(given)) if prune else records.history(environment)
    if as_json:
        output.emit_json(result)
    elif not result.go_ahead:
        output.show(history_lines(result))
        for store in records.stores(environment):
            output.show(remark_lines(*records.missing_records(store)))
        if environment and (standing := [entry.id for entry in result.entries if entry.state == "applied"]):
            command = for_python({"python": python}, "undo", str(standing[-1]))
            output.show([Line(), Line(_("To take back the latest: {command}").format(command=command), "command")])
    return int(bool(result.go_ahead))
