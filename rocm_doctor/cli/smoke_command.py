from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from rocm_doctor.cli import output
from rocm_doctor.cli.help_page import TranslatedCommand
from rocm_doctor.cli.options import json_option, model_option, python_option, tables_option_beside_rows, yes_option
from rocm_doctor.cli.terminal import deliver, terminal
from rocm_doctor.core.i18n import _
from rocm_doctor.workflows.option_values import gathered

Command = TypeVar("Command", bound=Callable[..., Any])

_OPTIONS = (
    click.option("--recipe", metavar="NAME|FILE", help="Default: gemma4-tiny, then the largest that fits."),
    model_option,
    click.option(
        "--data", type=click.Path(path_type=Path), metavar="FILE|DIR",
        help="Your own rows: JSON, CSV, TSV, text or Parquet.",
    ),
    click.option("--labels", metavar="A,B,…", help="The names of the labels 0, 1, … in --data."),
    click.option("--columns", metavar="ROLE=NAME,…", help="What the columns hold, such as text=body,label=kind."),
    click.option("--dataset", metavar="NAME,…", help="Which data sets of a LLaMA-Factory dataset_info.json."),
    click.option("--encoding", metavar="NAME", help="Of --data, where it is not recognised."),
    click.option("--download", is_flag=True, help="Download the model and the data without asking."),
    click.option(
        "--source", type=click.Choice(["auto", "huggingface", "modelscope"]), default="auto",
        help="Default: Hugging Face, or ModelScope if that is unreachable.",
    ),
    click.option(
        "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto",
        help="Default: the AMD GPU, or the CPU if there is none. cuda also accepts an NVIDIA GPU.",
    ),
    click.option("--dtype", type=click.Choice(["bf16", "fp16", "fp32"]), help="The precision to try first."),
    click.option(
        "--budget", type=click.IntRange(1, 86_400), default=300, metavar="SECONDS",
        help="The time from loading to the verdict. Default: 300.",
    ),
    click.option("--steps", type=click.IntRange(3, 100_000), metavar="N", help="The most steps to train."),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="Default: 0."),
    click.option(
        "--gpus", "ranks", type=click.IntRange(1, 64), default=1, metavar="N",
        help="Train on this many GPUs, under torchrun. On the CPU: in this many processes.",
    ),
    click.option(
        "--output", type=click.Path(file_okay=False, path_type=Path), metavar="DIR",
        help="Where to leave the adapter and the reports. Default: the state folder.",
    ),
)  # fmt: skip


def smoke_options(command: Command) -> Command:
    """Adds `download`, and a parameter for each field of SmokeOptions."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def _list_recipes(as_json: bool) -> None:
    from rocm_doctor.tables.recipes import list_recipes

    recipes = list_recipes()
    if as_json:
        output.emit_json({"schema": 1, "recipes": recipes})
        return
    for recipe in recipes:
        output.say(f"{recipe.name:<16} {_(recipe.description)}")


@click.command(cls=TranslatedCommand, epilog="rocm-doctor smoke --download --data reviews.csv")
@python_option
@smoke_options
@click.option(
    "--evaluate",
    "saved",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Score a saved run, or what its train.py trained.",
)
@click.option("--list", "listing", is_flag=True, help="List the built-in recipes.")
@click.option("--prune", is_flag=True, help="Delete all runs but the newest and the last that passed.")
@yes_option
@tables_option_beside_rows
@json_option
def smoke(saved: Path | None, listing: bool, prune: bool, as_json: bool, **given: Any) -> int:
    """Fine-tune for a few minutes, and judge whether it really trained."""
    from rocm_doctor.machine.diagnosis import Request
    from rocm_doctor.smoke.outputs.text import result_lines
    from rocm_doctor.smoke.plan import SmokeOptions
    from rocm_doctor.wheels.resolving.mirrors import Mirrors
    from rocm_doctor.workflows import smoke as workflow

    if listing:
        _list_recipes(as_json)
        return 0
    request, options, dialogue = gathered(Request, given), gathered(SmokeOptions, given), terminal(given)
    if prune:
        deliver(pruned := workflow.prune(dialogue), as_json)
        return int(bool(pruned.go_ahead))
    if saved and options != SmokeOptions(budget=options.budget, device=options.device, source=options.source):
        raise click.UsageError(
            _("--evaluate uses the saved run's own settings. Only --budget, --device and --source can change.")
        )
    if saved:
        result = workflow.evaluate(request, saved, options, dialogue)
    else:
        result = workflow.smoke(request, options, Mirrors(), dialogue)
    dialogue.show(result_lines(result))
    deliver(result, as_json)
    return 0 if result.passed else 1
