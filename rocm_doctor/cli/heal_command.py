from pathlib import Path
from typing import Any

import click

from rocm_doctor.cli import options
from rocm_doctor.cli.smoke_command import smoke_options
from rocm_doctor.cli.terminal import deliver
from rocm_doctor.workflows.option_values import gathered


@options.command("rocm-doctor heal --yes --python ~/venv")
@options.files_argument
@options.python_option
@click.option(
    "--from", "repair_file", metavar="FILE", type=click.Path(path_type=Path),
    help="First repeat the repair that `history --export` wrote.",
)  # fmt: skip
@click.option(
    "--wheels", type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Take every package from this folder, and ask no index.",
)  # fmt: skip
@click.option("--replace-sdk", is_flag=True, help="Let that repair remove or downgrade a ROCm SDK.")
@options.yes_option
@options.allow_system_option
@options.index_url_option
@options.torch_index_option
@options.static_option
@options.tables_option
@smoke_options
@options.verbose_option
@options.json_option
def heal(files: tuple[Path, ...], as_json: bool, **given: Any) -> int:
    """Do the whole job: check, fix, check again, try the kernels, and prove it with a smoke run.

    Exits with 0 only when the smoke run passed and no error is left. --device cpu waives no-amd-gpu.

    With FILES, or a folder, the packages and the model are those of that job.
    """
    from rocm_doctor.cli.brief_view import briefly
    from rocm_doctor.display.brief.heal import heal_summary
    from rocm_doctor.machine.diagnosis import Request
    from rocm_doctor.smoke_run.plan import SmokeOptions
    from rocm_doctor.wheels.resolving.mirrors import Mirrors
    from rocm_doctor.workflows import heal as workflow

    request, mirrors = gathered(Request, given), gathered(Mirrors, given)
    with briefly(given, "heal", heals=True) as view:
        result = workflow.heal(
            request, gathered(SmokeOptions, given), mirrors, view.dialogue, files, given["repair_file"]
        )
    view.finish(heal_summary(result))
    deliver(result, as_json)
    return int(not result.passed)
