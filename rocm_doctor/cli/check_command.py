from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.help_page import TranslatedCommand
from rocm_doctor.cli.terminal import warn_if_interrupted, warn_if_lost
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.workflows.option_values import gathered


@click.command(cls=TranslatedCommand, epilog="rocm-doctor check --static --python ~/venv")
@options.files_argument
@options.python_option
@options.static_option
@options.recipe_option
@options.model_option
@options.gpu_option
@options.root_option
@click.option(
    "--from", "snapshots", metavar="FILE|DIR", type=click.Path(path_type=Path), multiple=True,
    help="Use a saved snapshot, not this machine. Several, or a folder of them, give one table.",
)  # fmt: skip
@click.option(
    "--reference", metavar="FILE", type=click.Path(path_type=Path), help="Compare the snapshots with this one."
)
@options.tables_option
@options.ignore_option
@options.files_only_option
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@click.option("--verbose", "-v", is_flag=True, help="Also show notes in full, and what passed or was skipped.")
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json", "markdown", "sarif", "html"]),
    default="text",
    help="markdown suits a bug report, sarif code scanning, and html many snapshots.",
)
@options.json_option
def check(
    files: tuple[Path, ...], files_only: bool, strict: bool, verbose: bool, style: str, as_json: bool, **given: Any
) -> int:
    """Diagnose the GPU, the driver, torch and the training libraries.

    FILES are scripts, notebooks, guides, Dockerfiles, configurations or a folder of them. They are read, never run.
    """
    from rocm_doctor.core.text import shell
    from rocm_doctor.machine.diagnosis import Request, diagnose
    from rocm_doctor.machine.snapshot_file import is_snapshot
    from rocm_doctor.reports.lines import next_line

    as_json = as_json or style == "json"
    output.reserve_stdout_for_json(as_json)
    snapshots, failing = given["snapshots"], ("error", "warning") if strict else ("error",)
    if snapshots and any(map(is_snapshot, files)):  # As the shell gives --from *.json.
        snapshots, files = (*snapshots, *files), ()
    if snapshots[1:] or any(map(Path.is_dir, snapshots)) or given["reference"] or style == "html":
        if files or not snapshots or style in ("markdown", "sarif"):
            raise InputError(_("A table of machines takes snapshots, given with --from, and is text, json or html."))
        return _many(given, snapshots, "json" if as_json else style, verbose, failing)
    request, job = gathered(Request, given | {"snapshot_file": next(iter(snapshots), None)}), None
    if files:
        from rocm_doctor.files.checking import for_files, with_job

        request, job = for_files(request, files, here=not files_only)
    elif files_only:
        raise InputError(_("--files-only needs a file or a folder."))

    def announce(_static: object) -> None:
        output.say(_("Importing the stack and testing the GPU; --static skips this…"), "dim", err=True)

    diagnosis = diagnose(request, on_static=announce if output.interactive() else None)
    case, report = diagnosis.case, with_job(diagnosis, job, request.ignore) if job else diagnosis.report
    if not (request.snapshot_file or request.root):
        warn_if_interrupted(case.snapshot.python)
        warn_if_lost(case.snapshot.python)
    if as_json:
        output.emit_json(report)
    elif style == "sarif":
        from rocm_doctor.machine.outputs.sarif import to_sarif

        output.emit_json(to_sarif(report))
    elif style == "markdown":
        from rocm_doctor.machine.outputs.markdown import to_markdown

        output.say(to_markdown(case, report))
    else:
        from rocm_doctor.machine.outputs.next_steps import next_step, step_lines
        from rocm_doctor.machine.outputs.text import report_lines

        output.show(report_lines(report, verbose=verbose))
        if request.snapshot_file and any(found.fix and found.fix.actions for found in report.problems):
            output.show([next_line(shell("rocm-doctor", "fix", "--dry-run", "--from", str(request.snapshot_file)))])
        elif request.snapshot_file or request.root:  # This machine's commands would not reach it.
            output.show(next_line(f"rocm-doctor explain {found.id}") for found in report.problems[:1])
        elif report.problems or report.files or not files:  # Else nothing was read, so there is no job to go on with.
            output.show(
                step_lines(next_step(case, report.problems, [*map(str, files), *["--files-only"] * files_only]))
            )
    return int(any(finding.severity in failing for finding in report.findings))


def _many(given: dict[str, Any], snapshots: Sequence[Path], style: str, verbose: bool, failing: Sequence[str]) -> int:
    from rocm_doctor.machine.diagnosis import Request
    from rocm_doctor.machine.fleet import check_fleet
    from rocm_doctor.machine.outputs.fleet_text import fleet_lines, fleet_page

    fleet = check_fleet(gathered(Request, given), snapshots, given["reference"])
    if style == "json":
        output.emit_json(fleet)
    elif style == "html":
        output.write(fleet_page(fleet))
    else:
        output.show(fleet_lines(fleet, verbose=verbose))
    return InputError.status if fleet.unreadable else int(any(f.severity in failing for f in fleet.findings))
