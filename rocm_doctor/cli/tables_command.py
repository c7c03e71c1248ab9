from pathlib import Path

import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.terminal import deliver, terminal
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _


@options.command("rocm-doctor tables --install tables.toml")
@click.option("--install", "source", metavar="URL|FILE", help="Validate this newer set, and use it from now on.")
@click.option("--reset", is_flag=True, help="Go back to the built-in tables.")
@click.option(
    "--export", "file", type=click.Path(dir_okay=False, path_type=Path), help="Write the tables in use as one file."
)
@options.yes_option
@options.json_option
def tables(source: str | None, reset: bool, file: Path | None, as_json: bool, **given: bool) -> int:
    """Show how old the compatibility tables are. Nothing is fetched unless --install names it."""
    from rocm_doctor.display.tables import status_lines
    from rocm_doctor.system.user_files import is_stream, write_file
    from rocm_doctor.workflows import table_renewal as renewal

    if source and reset:
        raise InputError(_("Give --install or --reset, not both."))
    dialogue = terminal(given)
    result = renewal.install(source, dialogue) if source else renewal.reset(dialogue) if reset else renewal.status()
    aside = bool(file and is_stream(file))
    if not result.go_ahead:
        output.show(status_lines(result), err=aside)
    if file:
        write_file(file, renewal.exported() + "\n", overwrite=given["yes"])
        output.say(_("Wrote {path}").format(path=file), "ok", err=aside)
    deliver(result, as_json)
    return int(bool(result.go_ahead))
