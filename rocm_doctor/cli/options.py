"""Options that several commands share. Each is named as the field of the value that it is gathered into."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from rocm_doctor.cli import output
from rocm_doctor.cli.help_page import TranslatedCommand
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import LANGUAGES, _, set_language
from rocm_doctor.system.notebook_kernel import remember_language


def command(example: str, *, runs_a_job: bool = False) -> Callable[[Callable[..., Any]], click.Command]:
    """Declare a command. In one that runs a job, the options after the job's first word are the job's."""
    settings = {"allow_interspersed_args": not runs_a_job}
    return click.command(cls=TranslatedCommand, epilog=example, context_settings=settings)


def _choose_language(ctx: click.Context, parameter: click.Parameter, language: str | None) -> None:
    if language:
        code = re.split("[-_.]", language.lower())[0]  # As in zh-CN, or zh_CN.UTF-8.
        set_language(click.Choice(list(LANGUAGES)).convert(code, parameter, ctx))
        remember_language(code)


def _just_one(ctx: click.Context, parameter: click.Parameter, files: tuple[Path, ...]) -> Path | None:
    if len(files) > 1:
        raise InputError(_("--from takes one snapshot here. `rocm-doctor check --from A --from B` compares many."))
    return files[0] if files else None


def _reserve_stdout(ctx: click.Context, parameter: click.Parameter, as_json: bool) -> bool:
    output.reserve_stdout_for_json(as_json)
    return as_json


def known_ids(ctx: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    if not given:
        return ()
    from rocm_doctor.rules import pages as finding_pages

    return finding_pages.known_ids(given)


language_option = click.option(
    "--lang", metavar="en|zh", callback=_choose_language, expose_value=False, is_eager=True,
    help="Language of messages. Default: the locale's.",
)  # fmt: skip
json_option = click.option(
    "--json",
    "as_json",
    is_flag=True,
    callback=_reserve_stdout,
    is_eager=True,
    help="Print one JSON document and nothing else.",
)
python_option = click.option(
    "--python", metavar="PATH", help="The interpreter to examine, or its environment's folder. Default: the active one."
)
from_option = click.option(
    "--from",
    "snapshot_file",
    type=click.Path(path_type=Path),
    multiple=True,
    callback=_just_one,
    help="Use a saved snapshot, not this machine.",
)
tables_option = click.option(
    "--tables",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Lay these tables over the built-in.",
)
root_option = click.option(
    "--root", type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Examine this unpacked container image, running nothing in it.",
)  # fmt: skip
files_argument = click.argument("files", nargs=-1, type=click.Path(path_type=Path))
files_only_option = click.option(
    "--files-only", is_flag=True, help="Judge the files alone, as for a ROCm machine other than this one."
)
static_option = click.option("--static", is_flag=True, help="Read files only; never import torch.")
gpu_option = click.option(
    "--gpu",
    "gpus",
    metavar="NAME",
    multiple=True,
    help="Assume this GPU, such as MI300X, gfx942 or gfx1100:24 (GiB), in place of the hardware.",
)
recipe_option = click.option("--recipe", metavar="NAME|FILE", help="The recipe whose requirements must be met.")
model_option = click.option("--model", metavar="ID|DIR", help="The model to train, in place of the recipe's.")
ignore_option = click.option(
    "--ignore", metavar="ID", multiple=True, callback=known_ids, help="Leave this finding out. May be repeated."
)
verbose_option = click.option("--verbose", "-v", is_flag=True, help="Print everything, in place of a summary.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Go ahead without asking.")
allow_system_option = click.option("--allow-system", is_flag=True, help="Allow changes to a system interpreter.")
index_url_option = click.option("--index-url", metavar="URL", help="A PyPI mirror. Default: the one pip is set to use.")
torch_index_option = click.option(
    "--torch-index", metavar="URL|DIR", help="A mirror or a wheelhouse to take the torch family from."
)
device_option = partial(click.option, "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")
dtype_option = partial(click.option, "--dtype", type=click.Choice(["bf16", "fp16", "fp32"]))
apply_option = click.option("--apply", is_flag=True, help="Make the cures hold for every Python of the environment.")
patience_option = click.option(
    "--patience", type=click.IntRange(min=1), metavar="SECONDS", help="Call a pause this long a hang. Default: 45."
)
uncontained_option = click.option(
    "--uncontained", is_flag=True, help="Where namespaces are not allowed, run in a copy of the working folder."
)
job_argument = click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
