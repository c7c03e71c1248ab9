"""Run the rules in the order of their prerequisites, and gather a report."""

from collections.abc import Collection, Iterable, Sequence
from graphlib import TopologicalSorter

import msgspec

from rocm_doctor.core.facts.machine_case import Case
from rocm_doctor.core.findings import LAYERS, SEVERITIES, Finding, Report, ReportedGpu, SetVariable, Skipped
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import shell
from rocm_doctor.diagnosis.layer_summaries import summarize_layers
from rocm_doctor.rules.base import Rule, Skip
from rocm_doctor.rules.machine import RULES
from rocm_doctor.rules.machine.live_rules import usable_precisions
from rocm_doctor.rules.machine.resource_rules import fit

RULE_FAILED = "rule-failed"


def _completed(case: Case, rule: Rule, finding: Finding) -> Finding:
    fix = finding.fix
    if fix and fix.actions:
        by_hand = [
            shell("unset", action.name) if action.value is None else f"export {action.name}={shell(action.value)}"
            for action in fix.actions
            if isinstance(action, SetVariable)
        ]
        fix = msgspec.structs.replace(fix, commands=(case.command(*fix.words(rule.id)), *by_hand))
    return msgspec.structs.replace(finding, id=rule.id, layer=rule.layer, fix=fix)


def in_report_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(
        sorted(findings, key=lambda finding: (SEVERITIES.index(finding.severity), LAYERS.index(finding.layer)))
    )


def judge(case: Case, ignore: Collection[str] = (), rules: Sequence[Rule] = RULES) -> Report:
    """An ignored error is not reported, but still hides the rules that depend on it."""
    by_id = {rule.id: rule for rule in rules}
    results: dict[str, list[Finding] | str] = {}  # Its findings, or why it was skipped.
    failed: set[str] = set()
    for name in TopologicalSorter({rule.id: rule.after for rule in rules}).static_order():
        rule = by_id[name]
        if blocker := next((other for other in rule.after if other in failed), None):
            results[name] = _("{id} comes first").format(id=blocker)
            continue
        try:
            findings = [_completed(case, rule, finding) for finding in rule.check(case)]
        except Skip as skip:
            results[name] = str(skip)
            continue
        except Exception as error:  # One rule's bug must not cost the user the others.
            message = _("The rule {id} failed. This is a bug in rocm-doctor, not in your environment.").format(id=name)
            findings = [Finding(RULE_FAILED, "warning", message, (repr(error),), layer=rule.layer)]
        if any(finding.severity == "error" for finding in findings):
            failed.add(name)
        results[name] = _("it was ignored on request") if name in ignore else findings

    outcomes = [(rule, results[rule.id]) for rule in rules]
    found = in_report_order(f for _rule, result in outcomes if isinstance(result, list) for f in result)
    python, needs = case.snapshot.python, fit(case)
    return Report(
        python=python.executable,
        python_version=python.version,
        python_origin=python.origin,
        tables_date=case.tables.date,
        static=case.snapshot.live is None,
        gpus=tuple(ReportedGpu(gpu.gfx, gpu.name, gpu.memory_bytes, gpu in case.training_gpus) for gpu in case.gpus),
        layers=summarize_layers(case, found, needs),
        findings=found,
        passed=tuple(rule.id for rule, result in outcomes if result == []),
        skipped=tuple(Skipped(rule.id, result, rule.layer) for rule, result in outcomes if isinstance(result, str)),
        precisions=usable_precisions(case),
        fit=needs,
    )
