"""`check FILE`: judge a written job against the machine."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_doctor.core.files.written_job import WrittenJob
from rocm_doctor.core.findings import Finding, Report, Skipped
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.files.reader import read_job
from rocm_doctor.machine.diagnosis import Diagnosis, Request
from rocm_doctor.machine.judging import in_report_order
from rocm_doctor.machine.layer_summaries import summarize_layers
from rocm_doctor.machine.outputs.text import MOST_NAMED_FILES
from rocm_doctor.rules.base import manual
from rocm_doctor.rules.engine import run_rules
from rocm_doctor.rules.files import RULES, rules_that_saw
from rocm_doctor.rules.files.memory_rules import vram_bytes
from rocm_doctor.rules.files.needs import main_use, model_goal
from rocm_doctor.tables.matrix import load_tables

_OF_THE_MODEL = ("gpu-oom", "unknown-model")  # The files' own rules know more of these than the machine's.


def _position(finding: Finding) -> tuple[str, int, int]:
    at = finding.location
    return (at.file, at.cell or 0, at.line) if at else ("", 0, 0)


def judge_job(job: WrittenJob, case: Case, ignore: Sequence[str] = ()) -> tuple[tuple[Finding, ...], list[Skipped]]:
    """The findings of each file in turn, from its top to its bottom; and what could not be judged."""
    rulings = [ruling for ruling in run_rules(RULES, job, case) if ruling.rule.id not in ignore]
    findings = sorted((found for ruling in rulings for found in ruling.findings), key=_position)
    skipped = [Skipped(ruling.rule.id, ruling.skipped, ruling.rule.layer) for ruling in rulings if ruling.skipped]
    skipped += [Skipped("code-not-read", f"{path}: {reason}") for path, reason in job.passed_over]
    for model in dict.fromkeys(use.model for use in job.uses if not use.size):
        reason = _("the size of {model} is not in the tables; name its folder").format(model=model)
        skipped.append(Skipped("gpu-oom", reason, "model"))
    for file in dict.fromkeys(place.location.file for place in job.unnamed_models if not job.uses):
        reason = _("only a run of {path} would tell which model it loads").format(path=file)
        skipped.append(Skipped("gpu-oom", reason, "model"))
    if job.files and not _files_read(job) and "code-not-read" not in ignore:
        findings.append(_nothing_read(job))
    return tuple({(found.id, found.message, found.evidence): found for found in findings}.values()), skipped


def _files_read(job: WrittenJob) -> tuple[str, ...]:
    unread = dict(job.passed_over)
    return tuple(name for name in job.files if name not in unread)


def _nothing_read(job: WrittenJob) -> Finding:
    reasons = tuple(f"{path}: {reason}" for path, reason in job.passed_over[:MOST_NAMED_FILES])
    fix = manual(_("Name the script, notebook or configuration itself, or put the page's code between ``` lines."))
    message = _("The files were not read, so nothing is known of their job.")
    return Finding("code-not-read", "warning", message, reasons, fix, layer="libraries")


def check_files(paths: Sequence[Path], case: Case) -> tuple[Finding, ...]:
    return judge_job(read_job(paths, case.tables), case)[0]


def for_files(request: Request, paths: Sequence[Path], *, here: bool = True) -> tuple[Request, WrittenJob]:
    """The request with the files' own model as its goal."""
    job = read_job(paths, load_tables(request.tables), here=here)
    return replace(request, job=model_goal(job), static=request.static or not here), job


def with_job(diagnosis: Diagnosis, job: WrittenJob, ignore: Sequence[str] = ()) -> Report:
    """A job that is to run elsewhere is reported alone."""
    case, report = diagnosis
    added, skipped = judge_job(job, case, ignore)
    replaced = _OF_THE_MODEL if job.uses and "--model" not in case.goal.options else ()
    own = [finding for finding in report.findings if job.here and finding.id not in replaced]
    findings = in_report_order([*own, *added])
    skipped = [*(each for each in report.skipped if job.here and each.id not in replaced), *skipped]
    not_passed = {each.id for each in findings} | {each.id for each in skipped} | {*ignore}
    judged = dict.fromkeys([*(report.passed if job.here else ()), *(rule.id for rule in rules_that_saw(job))])
    fit, use = report.fit, main_use(job)
    if (
        fit and use and use.size and case.goal.model_of_files
    ):  # The job's own settings count, not the least that trains.
        fit = replace(fit, vram_bytes=vram_bytes(use))
    elif replaced and not case.goal.model_asked:  # The default model was not judged, and the files' is another.
        fit = None
    return replace(
        report,
        findings=findings,
        passed=tuple(name for name in judged if name not in not_passed),
        skipped=tuple(skipped),
        layers=summarize_layers(case, findings, fit) if job.here else (),
        fit=fit,
        files=_files_read(job),
    )
