from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.terminal import deliver, terminal
from rocm_doctor.core.i18n import _
from rocm_doctor.workflows.option_values import gathered

Command = TypeVar("Command", bound=Callable[..., Any])

_OPTIONS = (
    click.option("--recipe", metavar="NAME|FILE", help="Default: gemma4-tiny, then the largest that fits."),
    options.model_option,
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
        "--source", type=click.Choice(["auto", "huggingface", "modelscope"]),
        help="Default: Hugging Face, or ModelScope if that is unreachable.",
    ),
    options.device_option(help="Default: the AMD GPU, or the CPU if there is none. cuda also accepts an NVIDIA GPU."),
    options.dtype_option(help="The precision to try first."),
    click.option(
        "--budget", type=click.IntRange(1, 86_400), metavar="SECONDS",
        help="The time from loading to the verdict. Default: 300.",
    ),
    click.option("--steps", type=click.IntRange(3, 100_000), metavar="N", help="The most steps to train."),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="Default: 0."),
    click.option(
        "--gpus", "ranks", type=click.IntRange(1, 64), metavar="N",
        help="Train on this many GPUs, under torchrun. On the CPU: in this many processes.",
    ),
    click.option(
        "--output", type=click.Path(file_okay=False, path_type=Path), metavar="DIR",
        help="Where to leave the adapter and the reports. Default: the state folder.",
    ),
)  # fmt: skip


def smoke_options(command: Command) -> Command:
    """Add `download`, and a parameter for each field of SmokeOptions."""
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


@options.command("rocm-doctor smoke --download --data reviews.csv")
@options.python_option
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
@options.yes_option
@options.tables_option
@options.verbose_option
@options.json_option
def smoke(saved: Path | None, listing: bool, prune: bool, as_json: bool, **given: Any) -> int:
    """Fine-tune for a few minutes, and judge whether it really trained."""
    from rocm_doctor.cli.brief_view import briefly
    from rocm_doctor.display.brief.smoke import smoke_summary
    from rocm_doctor.machine.diagnosis import Request
    from rocm_doctor.smoke_run.plan import SmokeOptions
    from rocm_doctor.wheels.resolving.mirrors import Mirrors
    from rocm_doctor.workflows import smoke as workflow

    if listing:
        _list_recipes(as_json)
        return 0
    request, chosen = gathered(Request, given), gathered(SmokeOptions, given)
    if prune:
        deliver(pruned := workflow.prune(terminal(given)), as_json)
        return int(bool(pruned.go_ahead))
    if saved and chosen != SmokeOptions(budget=chosen.budget, device=chosen.device, source=chosen.source):
        raise click.UsageError(
            _("--evaluate uses the saved run's own settings. Only --budget, --device and --source can change.")
        )
    with briefly(given) as view:
        if saved:
            result = workflow.evaluate(request, saved, chosen, view.dialogue)
        else:
            result = workflow.smoke(request, chosen, Mirrors(), view.dialogue)
        view.dialogue.report(result)
    view.finish(smoke_summary(result))
    deliver(result, as_json)
    return 0 if result.passed else 1
