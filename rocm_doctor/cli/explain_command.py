import os
import sys
from pathlib import Path
from typing import Any

import click

from rocm_doctor.cli import options, output
from rocm_doctor.cli.help_page import TranslatedCommand
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _


@click.command(cls=TranslatedCommand, epilog="rocm-doctor explain train.log")
@click.argument("subject", metavar="FILE|-|ID", required=False)
@click.option("--log-only", is_flag=True, help="Use the text alone; do not examine this machine.")
@options.python_option
@options.from_option
@options.tables_option
@options.json_option
def explain(subject: str | None, log_only: bool, as_json: bool, **asked: Any) -> int:
    """Name the cause of an error log, or print the page of a finding id.

    Reads tracebacks, pip and uv output, dmesg, rocminfo, collect_env and the outputs of a notebook.
    """
    from msgspec.structs import replace

    from rocm_doctor.diagnosis.logs.explanation_text import explanation_lines
    from rocm_doctor.diagnosis.logs.log_input import explain_stream, open_log
    from rocm_doctor.diagnosis.machine import Request, diagnose

    if log_only and any(asked.values()):
        raise InputError(_("--log-only examines no machine, so it cannot go with --python, --from or --tables."))
    file = None if subject == "-" else subject
    if file and _show_page(file, as_json):
        return 0
    if not file and sys.stdin.isatty():
        if not subject or not output.interactive():
            raise InputError(_("Name a log file or a finding id, or pipe the log to: rocm-doctor explain -"))
        output.say(_("Paste the log, then press Enter and Ctrl-D."), "dim", err=True)
    with open_log(Path(file)) if file else sys.stdin.buffer as stream:
        try:
            diagnosis = None if log_only else diagnose(Request(static=True, **asked))
        except InputError as error:
            if any(asked.values()):
                raise
            output.say(str(error), "dim", err=True)  # The log can still be read.
            diagnosis = None
        explanation = explain_stream(stream, file or "-", diagnosis)
    if asked["snapshot_file"] and not explanation.unmatched:
        explanation = replace(explanation, next_command=None)  # It would run on the wrong machine.
    if as_json:
        output.emit_json(explanation)
    else:
        output.show(explanation_lines(explanation))
    return int(bool(explanation.unexplained) or any(cause.severity == "error" for cause in explanation.causes))


def _show_page(subject: str, as_json: bool) -> bool:
    """False when the subject is a file."""
    import difflib

    import msgspec

    from rocm_doctor.diagnosis.finding_pages import pages
    from rocm_doctor.diagnosis.report_text import page_lines

    if page := pages().get(subject):
        if as_json:
            output.emit_json({"schema": 1, "causes": [], "page": msgspec.to_builtins(page)})
        else:
            output.show(page_lines(page))
        return True
    if os.path.exists(subject) or "/" in subject:
        return False
    message = _("{subject} is neither a file nor a finding id.").format(subject=subject[:100])
    if " " in subject:
        raise InputError(message + " " + _("To explain a message, pipe it to: rocm-doctor explain -"))
    similar = difflib.get_close_matches(subject, pages(), n=1)
    raise InputError(message + (" " + _("Did you mean {id}?").format(id=similar[0]) if similar else ""))
