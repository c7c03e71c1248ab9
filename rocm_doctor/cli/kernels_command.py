from typing import Any

import click

from rocm_doctor.cli import options
from rocm_doctor.cli.terminal import deliver, for_python, terminal
from rocm_doctor.workflows.option_values import gathered


@options.command("rocm-doctor kernels --model google/gemma-4-E4B-it --apply")
@options.python_option
@click.option("--model", metavar="ID|DIR", help="The model whose operations to try. Default: Gemma 4 E2B.")
@options.device_option(help="Where to try them.")
@options.dtype_option(help="Default: bf16, where the GPU has it.")
@options.apply_option
@click.option("--other-builds", is_flag=True, help="For a fault without a cure, try other builds of torch, apart.")
@click.option("--switch", is_flag=True, help="The same, and replace this torch and its SDK by the first that passes.")
@options.index_url_option
@options.torch_index_option
@options.yes_option
@options.allow_system_option
@click.option("--gpu", "gpus", metavar="NAME", multiple=True, help="Only compile the Triton kernels, for this GPU.")
@options.tables_option
@options.json_option
def kernels(as_json: bool, **given: Any) -> int:
    """Try each operation of a model at its real shapes against float64, and find a setting that cures a faulty one.

    Nothing is downloaded, unless other builds are tried. Exits with 1 while a fault is left.
    """
    from rocm_doctor.kernel_trials.plan import KernelOptions
    from rocm_doctor.machine.diagnosis import Request
    from rocm_doctor.machine.outputs.next_steps import command_for
    from rocm_doctor.workflows import kernels as workflow
    from rocm_doctor.workflows.other_builds import BuildOptions

    chosen, builds = gathered(KernelOptions, given), gathered(BuildOptions, given)
    result = workflow.kernels(gathered(Request, given), chosen, terminal(given), builds)
    on_cpu = ["--device", "cpu"] * (result.device == "cpu")
    step = command_for(result.errors[0]) if result.errors else for_python(given, "smoke", *on_cpu)
    if result.uncured and result.device == "cuda":  # The offer of other builds has ended the report.
        step = ""
    deliver(result, as_json, None if result.go_ahead or result.device == "none" else step)
    return int(not result.passed)
