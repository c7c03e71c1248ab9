from pathlib import Path
from typing import Any

import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.pin_command import driver_option, profile_option, with_option
from rocm_doctor.cli.terminal import terminal


@click.command(epilog="Example: rocm-doctor install ~/train-env --python python3.12 --with modelscope")
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), default=".venv")
@click.option("--python", metavar="PATH", help="The interpreter to make it from. Default: the active one.")
@click.option(
    "--inherit-torch", is_flag=True, help="A side environment: use that interpreter's torch. Implies --kernel."
)
@click.option("--kernel", is_flag=True, help="Register a Jupyter kernel for it.")
@profile_option
@options.recipe_option
@with_option
@options.gpu_option
@driver_option
@click.option("--dry-run", is_flag=True, help="Show the plan, and create nothing.")
@options.yes_option
@options.index_url_option
@options.torch_index_option
@options.static_option
@options.data_option
@options.json_option
def install(
    folder: Path,
    inherit_torch: bool,
    kernel: bool,
    profile: str,
    extras: tuple[str, ...],
    driver: str | None,
    dry_run: bool,
    yes: bool,
    index_url: str | None,
    torch_index: str | None,
    as_json: bool,
    **asked: Any,
) -> int:
    """Build a virtual environment in DIR (default .venv) from the wheels that `pin` chooses, and check it."""
    from rocm_doctor.diagnosis.machine import Request
    from rocm_doctor.repair.new_environment import InstallOptions
    from rocm_doctor.wheels.pinning import PinOptions
    from rocm_doctor.wheels.resolving.mirrors import Mirrors
    from rocm_doctor.workflows import install as workflow

    chosen = InstallOptions(
        folder=folder,
        pin=PinOptions(profile=profile, extras=extras, driver=driver),
        inherit_torch=inherit_torch,
        kernel=kernel,
        dry_run=dry_run,
        mirrors=Mirrors(index_url, torch_index),
    )
    result = workflow.install(Request(**asked), chosen, terminal(yes=yes))
    if as_json:
        output.emit_json(result)
    return int(bool(result.go_ahead or (result.report and result.report.errors)))
