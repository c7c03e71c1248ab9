"""Judge a machine by its rules, and gather the report."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from rocm_doctor.core.findings import LAYERS, SEVERITIES, Finding, Report, ReportedGpu, SetVariable, Skipped
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.text import shell_commands
from rocm_doctor.machine.layer_summaries import summarize_layers
from rocm_doctor.machine.uncovering import with_uncovering
from rocm_doctor.rules.base import Rule
from rocm_doctor.rules.engine import Ruling, run_rules
from rocm_doctor.rules.machine import RULES
from rocm_doctor.rules.machine.live_rules import usable_precisions
from rocm_doctor.rules.machine.resource_rules import fit


def _with_commands(case: Case, finding: Finding) -> Finding:
    if not (fix := finding.fix) or not fix.actions:
        return finding
    if case.goal.of_files:  # `fix` knows nothing of what the files need.
        return finding
    by_hand = shell_commands({action.name: action.value for action in fix.actions if isinstance(action, SetVariable)})
    return replace(finding, fix=replace(fix, commands=(case.command(*fix.words(finding.id)), *by_hand)))


def in_report_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(
        sorted(findings, key=lambda finding: (SEVERITIES.index(finding.severity), LAYERS.index(finding.layer)))
    )


def judge(case: Case, ignore: Collection[str] = (), rules: Sequence[Rule[Case]] = RULES) -> Report:
    """Judge a case by the rules. An ignored error is left out, but still hides the rules that depend on it."""
    rulings = [
        Ruling(ruling.rule, skipped=ruling.skipped or _("it was ignored on request"))
        if ruling.rule.id in ignore
        else ruling
        for ruling in run_rules(rules, case)
    ]
    findings = (with_uncovering(case, rulings, finding) for ruling in rulings for finding in ruling.findings)
    found = in_report_order(_with_commands(case, finding) for finding in findings)
    python, needs = case.snapshot.python, fit(case)
    return Report(
        python=python.executable,
        python_version=python.version,
        python_origin=python.origin,
        tables_date=case.tables.date,
        tables_age_days=case.tables.age_on(case.snapshot.time),
        static=case.snapshot.live is None,
        gpus=tuple(ReportedGpu(gpu.gfx, gpu.name, gpu.memory_bytes, gpu in case.training_gpus) for gpu in case.gpus),
        layers=summarize_layers(case, found, needs),
        findings=found,
        passed=tuple(rule.id for rule, findings, skipped in rulings if not (findings or skipped)),
        skipped=tuple(Skipped(rule.id, skipped, rule.layer) for rule, _findings, skipped in rulings if skipped),
        precisions=usable_precisions(case),
        fit=needs,
    )
