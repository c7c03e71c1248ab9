from pathlib import Path
from typing import Any

import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.terminal import warn_if_interrupted
from rocm_doctor.core.i18n import _


@options.command("rocm-doctor snapshot machine.json")
@click.argument("file", required=False, type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@click.option("--output", "-o", "named", type=click.Path(dir_okay=False, path_type=Path), help="The same as FILE.")
@click.option("--label", metavar="NAME", help="Its name in a table of many machines. Default: the file's name.")
@options.python_option
@options.static_option
@options.gpu_option
@options.root_option
@options.yes_option
@options.json_option
def snapshot(file: Path | None, named: Path | None, label: str | None, yes: bool, as_json: bool, **asked: Any) -> None:
    """Save this machine's facts, redacted, for `check --from` and `diff`.

    Without FILE they go to standard output.
    """
    from msgspec.structs import replace

    from rocm_doctor.core.text import shell
    from rocm_doctor.machine.diagnosis import Request, diagnose
    from rocm_doctor.machine.snapshot_file import is_saved_by_us
    from rocm_doctor.reports.documents import to_json
    from rocm_doctor.system.user_files import is_stream, require_writable_file, write_file

    path = None if (named or file) == Path("-") else named or file
    overwrite = yes or bool(path and not is_stream(path) and is_saved_by_us(path))
    if path:
        require_writable_file(path, overwrite=overwrite)
    facts = replace(diagnose(Request(**asked)).case.snapshot, label=label)
    if not facts.image:
        warn_if_interrupted(facts.python)
    if path:
        write_file(path, to_json(facts) + "\n", overwrite=overwrite)
    if path and not is_stream(path):
        command = shell("rocm-doctor", "check", "--from", str(path))
        output.say(_("Saved. Anyone can read it with: {command}").format(command=command))
    if as_json or not path:
        output.emit_json(facts)
