from typing import Any

import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.smoke_command import smoke_options
from rocm_doctor.cli.terminal import terminal


@click.command(epilog="Example: rocm-doctor heal --yes --python ~/venv")
@options.python_option
@options.yes_option
@options.allow_system_option
@options.index_url_option
@options.torch_index_option
@options.static_option
@smoke_options
@options.json_option
def heal(
    python: str | None,
    yes: bool,
    allow_system: bool,
    index_url: str | None,
    torch_index: str | None,
    static: bool,
    download: bool,
    as_json: bool,
    **smoke_fields: Any,
) -> int:
    """Do the whole job: check, fix, check again, and prove it with a smoke run.

    Exits with 0 only when the smoke run passed and no error is left. --device cpu waives no-amd-gpu.
    """
    from rocm_doctor.diagnosis.machine import Request
    from rocm_doctor.proof.smoke_plan import SmokeOptions
    from rocm_doctor.wheels.resolving.mirrors import Mirrors
    from rocm_doctor.workflows import heal as workflow

    chosen = SmokeOptions(**smoke_fields)
    request = Request(python=python, static=static, recipe=chosen.recipe, model=chosen.model)
    dialogue = terminal(yes=yes, allow_system=allow_system, download=download)
    result = workflow.heal(request, chosen, Mirrors(index_url, torch_index), dialogue)
    if as_json:
        output.emit_json(result)
    return int(not result.passed)
