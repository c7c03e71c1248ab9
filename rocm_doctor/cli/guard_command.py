from typing import Any

import click

from rocm_doctor.cli import options
from rocm_doctor.cli.terminal import deliver, for_python, terminal, warn_if_interrupted
from rocm_doctor.workflows.option_values import gathered


@options.command("rocm-doctor guard --yes --python ~/venv")
@options.python_option
@click.option("--off", is_flag=True, help="Lift the guard.")
@click.option("--status", is_flag=True, help="Only try where it holds.")
@options.yes_option
@options.allow_system_option
@options.gpu_option
@options.json_option
def guard(off: bool, status: bool, as_json: bool, **given: Any) -> int:
    """Keep a later `pip install` from replacing this torch, or adding a torchvision that does not match it."""
    from rocm_doctor.environment.environment import Environment
    from rocm_doctor.machine.diagnosis import Request
    from rocm_doctor.workflows import guard as workflow

    request, dialogue = gathered(Request, given), terminal(given)
    if status:
        warn_if_interrupted(Environment.find(request.python).python)
    result = workflow.status(request, dialogue) if status else workflow.switch(request, not off, dialogue)
    step = for_python(given, "guard" if status and not result.active else "check")
    deliver(result, as_json, None if result.go_ahead or result.shell else step)
    return int(bool(result.go_ahead or (result.trials and not result.active)))
