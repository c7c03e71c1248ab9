from typing import Any

import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.terminal import terminal
from rocm_doctor.core.i18n import _
from rocm_doctor.core.lines import Line, finding_lines


@click.command(epilog="Example: rocm-doctor fix --dry-run --python ~/venv")
@click.argument("ids", nargs=-1, callback=options.known_ids)
@click.option(
    "--only", metavar="ID", multiple=True, callback=options.known_ids,
    help="Choose this fix, without consent to anything that is not safe. May be repeated.",
)  # fmt: skip
@options.python_option
@click.option("--dry-run", is_flag=True, help="Show the plan, and change nothing.")
@options.yes_option
@options.allow_system_option
@options.index_url_option
@options.torch_index_option
@options.static_option
@options.recipe_option
@options.model_option
@options.gpu_option
@options.data_option
@options.ignore_option
@options.json_option
def fix(
    ids: tuple[str, ...],
    only: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    allow_system: bool,
    index_url: str | None,
    torch_index: str | None,
    as_json: bool,
    **asked: Any,
) -> int:
    """Repair what `check` finds, as one change that `undo` takes back.

    --yes applies the safe fixes. One that needs consent must be named among IDS, or confirmed at the prompt.
    """
    from rocm_doctor.core.lines import next_line
    from rocm_doctor.diagnosis.machine import Request
    from rocm_doctor.wheels.resolving.mirrors import Mirrors
    from rocm_doctor.workflows.fix import FixOptions
    from rocm_doctor.workflows.fix import fix as run_fix

    chosen = FixOptions(named=ids, only=only, dry_run=dry_run, mirrors=Mirrors(index_url, torch_index))
    document, (case, report) = run_fix(Request(**asked), chosen, terminal(yes=yes, allow_system=allow_system))
    if as_json:
        output.emit_json(document)
    elif document.status == "previewed":
        output.say(_("Nothing was changed: this was a dry run."))
    elif document.status != "refused":
        explained = {fix.id for fix in document.withheld}.union(f.id for f in document.failures)
        for finding in report.findings:
            if finding.severity != "info" and finding.id not in explained:
                output.show([Line(), *finding_lines(finding)])
        if document.status == "nothing-to-do":
            output.say(
                _("Nothing was changed.") if document.withheld or report.errors else _("There is nothing to fix.")
            )
        if all(finding.id == "no-amd-gpu" for finding in report.errors):
            output.show([Line(), next_line(case.command("smoke"))])
    return int(not document.ok)
