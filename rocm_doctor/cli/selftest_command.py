from pathlib import Path
from typing import Any

import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.terminal import deliver, terminal
from rocm_doctor.core.i18n import _


@options.command("rocm-doctor selftest result.json")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), default="rocm-doctor-selftest.json")
@options.python_option
@options.device_option(help="Default: the AMD GPU. cuda also accepts an NVIDIA GPU.")
@options.yes_option
@options.json_option
def selftest(file: Path, as_json: bool, **given: Any) -> int:
    """Run the project's hardware tests on this GPU, and write a redacted result that you can send us.

    It takes some minutes. It changes nothing, downloads nothing and sends nothing.
    """
    from rocm_doctor.machine.diagnosis import Request
    from rocm_doctor.reports.documents import to_json
    from rocm_doctor.reports.lines import Line, paragraph
    from rocm_doctor.system.user_files import is_stream, require_writable_file, write_file
    from rocm_doctor.workflows import selftest as workflow

    require_writable_file(file, overwrite=given["yes"])
    result = workflow.selftest(Request(python=given["python"]), given["device"], terminal(given))
    write_file(file, to_json(result) + "\n", overwrite=given["yes"])
    advice = _("Next: read {path}, and attach it to a hardware report in the project's issue tracker.")
    output.show([Line(), *paragraph(advice.format(path=file))], err=is_stream(file))
    deliver(result, as_json)
    return int(not result.passed)
