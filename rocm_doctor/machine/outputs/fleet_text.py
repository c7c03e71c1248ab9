"""The report on many machines, as plain lines and as a page."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import shell
from rocm_doctor.machine.fleet import Difference, Fleet
from rocm_doctor.machine.outputs.text import old_tables_lines
from rocm_doctor.reports.html import page, section, table
from rocm_doctor.reports.lines import MARKS, Line, next_line, pad, paragraph

MOST_NAMES, MOST_GROUPS, MOST_DIFFERENCES = 8, 5, 15


def _summary(fleet: Fleet) -> str:
    return _("Machines: {count}. With errors: {errors}. With warnings only: {warnings}. Tables of {date}.").format(
        count=len(fleet.machines),
        errors=sum(bool(machine.errors) for machine in fleet.machines),
        warnings=sum(bool(machine.warnings and not machine.errors) for machine in fleet.machines),
        date=fleet.tables_date,
    )


def _differences_heading(fleet: Fleet) -> str:
    if fleet.reference:
        return _("What differs from {name}").format(name=fleet.reference)
    return _("What differs from most machines")


def _shown(value: str | None) -> str:
    return _("none") if value is None else value or '""'


def _names(labels: Sequence[str], fleet: Fleet, most: int | None) -> str:
    if len(labels) == len(fleet.machines) > 1:
        return _("all")
    return ", ".join(labels[:most]) + (", …" if most and labels[most:] else "")


def _two_of_a_kind(differences: Sequence[Difference]) -> list[Difference]:
    """Keep two of the packages that differ on the same machines: a build of torch brings a dozen."""
    seen, kept = Counter[object](), []
    for difference in differences:
        kind = difference.fact.startswith("packages.") and tuple(group.machines for group in difference.others)
        seen[kind] += 1
        kept += [difference] * (not kind or seen[kind] <= 2)
    return kept


def fleet_lines(fleet: Fleet, *, verbose: bool = False) -> Iterator[Line]:
    names, groups, differences = (None, None, None) if verbose else (MOST_NAMES, MOST_GROUPS, MOST_DIFFERENCES)
    width = max((len(finding.id) for finding in fleet.findings), default=0)
    for finding in fleet.findings:
        share = _("{count} of {total}").format(count=len(finding.machines), total=len(fleet.machines))
        yield Line(f"{MARKS[finding.severity]} {pad(finding.id, width)}  {share}", finding.severity)
        for group in finding.messages[:groups]:
            yield from paragraph(f"{_names(group.machines, fleet, names)}: {group.value}", "    ")
        yield from [Line("    …")] * bool(groups and finding.messages[groups:])
    if fleet.differences:
        yield from (*[Line()] * bool(fleet.findings), Line(_differences_heading(fleet), "strong"))
    shown = fleet.differences if verbose else _two_of_a_kind(fleet.differences)[:differences]
    for difference in shown:
        yield from paragraph(f"{difference.fact}: {_shown(difference.usual)}", "  ")
        for group in difference.others[:groups]:
            yield from paragraph(f"{_shown(group.value)} ← {_names(group.machines, fleet, names)}", "    ", "warning")
        yield from [Line("    …")] * bool(groups and difference.others[groups:])
    if more := len(fleet.differences) - len(shown):
        yield Line("  " + _("And {count} more. --verbose shows everything.").format(count=more), "dim")
    for unread in fleet.unreadable:
        yield from paragraph(f"{MARKS['skipped']} {unread.reason}", tone="error")
    yield from (Line(), *paragraph(_summary(fleet)), *old_tables_lines(fleet.tables_age_days))
    if (worst := max(fleet.machines, key=lambda machine: (machine.errors, machine.warnings))).errors or worst.warnings:
        yield next_line(shell("rocm-doctor", "check", "--from", worst.file))


def fleet_page(fleet: Fleet) -> str:
    findings = (
        (f"{MARKS[finding.severity]} {finding.id}", group.value, len(group.machines), ", ".join(group.machines))
        for finding in fleet.findings
        for group in finding.messages
    )
    differences = (
        (difference.fact, _shown(difference.usual), _shown(group.value), ", ".join(group.machines))
        for difference in fleet.differences
        for group in difference.others
    )
    machines = ((m.label, m.time or "", m.errors, m.warnings, m.differences) for m in fleet.machines)
    tables = [
        section(_("Findings"), table([_("Finding"), _("Message"), _("Count"), _("Machines")], findings)),
        section(_differences_heading(fleet), table([_("Fact"), _("Usual"), _("Found"), _("Machines")], differences)),
        section(_("Machines"), table([_("Label"), _("Time"), _("Errors"), _("Warnings"), _("Differences")], machines)),
        section(_("Not read"), table([_("Reason")], ([unread.reason] for unread in fleet.unreadable))),
    ]
    return page("rocm-doctor", [_summary(fleet), *(n.text for n in old_tables_lines(fleet.tables_age_days))], tables)
