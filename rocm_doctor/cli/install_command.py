from pathlib import Path
from typing import Any

import click

from rocm_doctor.cli import options
from rocm_doctor.cli.pin_command import driver_option, profile_option, torch_option, with_option
from rocm_doctor.cli.terminal import deliver, show_go_ahead, terminal
from rocm_doctor.workflows.option_values import gathered


@options.command("rocm-doctor install ~/train-env --python python3.12 --with modelscope")
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), default=".venv")
@click.option("--python", metavar="PATH", help="The interpreter to make it from. Default: the active one.")
@click.option(
    "--inherit-torch", is_flag=True, help="A side environment: use that interpreter's torch. Implies --kernel."
)
@click.option("--kernel", is_flag=True, help="Register a Jupyter kernel for it.")
@profile_option
@options.recipe_option
@with_option
@click.option(
    "--for", "files", metavar="FILE", multiple=True, type=click.Path(path_type=Path),
    help="Add what this job needs. May be repeated.",
)  # fmt: skip
@torch_option
@options.gpu_option
@driver_option
@click.option("--dry-run", is_flag=True, help="Show the plan, and create nothing.")
@options.yes_option
@options.index_url_option
@options.torch_index_option
@options.static_option
@options.tables_option
@options.json_option
def install(files: tuple[Path, ...], as_json: bool, **given: Any) -> int:
    """Build a virtual environment in DIR (default .venv) from the wheels that `pin` chooses, and check it."""
    from rocm_doctor.machine.diagnosis import Request
    from rocm_doctor.repair.new_environment import InstallOptions
    from rocm_doctor.workflows import install as workflow
    from rocm_doctor.workflows.job_files import for_job

    dialogue = terminal(given)
    request = for_job(gathered(Request, given), files, dialogue)
    result = workflow.install(request, gathered(InstallOptions, given), dialogue)
    if given["dry_run"] and not as_json:
        show_go_ahead(dialogue)
    deliver(result, as_json)
    return int(bool(result.go_ahead or (result.report and result.report.errors)))
