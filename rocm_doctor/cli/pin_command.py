from pathlib import Path
from typing import Any

import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.terminal import terminal
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.workflows.option_values import gathered

profile_option = click.option("--profile", metavar="NAME", help="lora (the default), qlora or llama-factory.")
with_option = click.option(
    "--with", "extras", metavar="PACKAGE", multiple=True, help="Add this package. May be repeated."
)
torch_option = click.option(
    "--torch", metavar="VERSION", help="This build, such as 2.15.0+rocm10.2.0, or this release."
)
driver_option = click.option("--driver", metavar="RELEASE", help="Another machine's driver, such as 30.30 or in-tree.")


@options.command("rocm-doctor pin --gpu gfx942 --driver 30.30 --python-version 3.12 --format dockerfile")
@options.files_argument
@options.python_option
@options.from_option
@torch_option
@options.gpu_option
@driver_option
@click.option("--python-version", metavar="X.Y", help="Another machine's Python.")
@profile_option
@options.recipe_option
@with_option
@click.option("--fresh", is_flag=True, help="Choose a build even though the installed ROCm torch works.")
@click.option("--offline", is_flag=True, help="Answer from the tables; ask no index.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["requirements", "constraints", "pyproject", "environment", "pylock", "dockerfile"]),
    help="Print this kind of file in place of the report.",
)
@click.option(
    "--output",
    "-o",
    "file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write this file, in the format of its name, or merge into it.",
)
@click.option("--yes", "-y", is_flag=True, help="Let --output change a file of your own.")
@options.index_url_option
@options.torch_index_option
@options.tables_option
@options.json_option
def pin(files: tuple[Path, ...], form: str | None, file: Path | None, yes: bool, as_json: bool, **given: Any) -> int:
    """Choose the torch build for this GPU, driver and Python, and pin the training stack around it.

    With FILES, or a folder, the stack includes what that job needs.
    """
    from rocm_doctor.display.pins import pin_lines, written_lines
    from rocm_doctor.machine.diagnosis import Request
    from rocm_doctor.reports.lines import Line, next_line, secret_lines
    from rocm_doctor.system.user_files import is_stream
    from rocm_doctor.wheels.pinning import PinOptions
    from rocm_doctor.wheels.resolving.mirrors import Mirrors
    from rocm_doctor.workflows import pin as workflow
    from rocm_doctor.workflows.job_files import for_job
    from rocm_doctor.workflows.pin_file import pin_file, printed

    if as_json and form and not file:
        raise InputError(_("--json and --format both want standard output. Add --output FILE."))
    dialogue = terminal({"yes": yes})
    choice = (for_job(gathered(Request, given), files, dialogue), gathered(PinOptions, given), gathered(Mirrors, given))
    written = pin_file(*choice, dialogue, file, form) if file else None
    result = written.pin if written else workflow.pin(*choice, dialogue)
    if as_json:
        output.emit_json(result)
    elif written:
        output.show(written_lines(written), err=is_stream(written.file))
    elif form:
        output.write(printed(result, form))  # A file for pip must keep its paths; it holds no secret.
    else:
        command, secrets = dialogue.command_with("--output", "requirements.txt")
        output.show([*pin_lines(result), Line(), next_line(command), *secret_lines(secrets)])
    return 0
