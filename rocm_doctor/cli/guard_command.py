import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.terminal import terminal, warn_if_interrupted


@click.command(epilog="Example: rocm-doctor guard --yes --python ~/venv")
@options.python_option
@click.option("--off", is_flag=True, help="Lift the guard.")
@click.option("--status", is_flag=True, help="Only try where it holds.")
@options.yes_option
@options.allow_system_option
@options.gpu_option
@options.json_option
def guard(
    python: str | None, off: bool, status: bool, yes: bool, allow_system: bool, gpus: tuple[str, ...], as_json: bool
) -> int:
    """Keep a later `pip install` from replacing this torch, or adding a torchvision that does not match it."""
    from rocm_doctor.diagnosis.machine import Request
    from rocm_doctor.environment.environment import Environment
    from rocm_doctor.workflows import guard as workflow

    request, dialogue = Request(python=python, static=True, gpus=gpus), terminal(yes=yes, allow_system=allow_system)
    if status:
        warn_if_interrupted(Environment.find(python).python)
    result = workflow.status(request, dialogue) if status else workflow.switch(request, not off, dialogue)
    if as_json:
        output.emit_json(result)
    return int(bool(result.go_ahead or (result.trials and not result.active)))
