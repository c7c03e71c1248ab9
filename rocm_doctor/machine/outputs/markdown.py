"""A report to paste into a bug tracker. Whatever comes from the machine stays inside a code block."""

import re
from collections.abc import Iterable

from rocm_doctor import __version__
from rocm_doctor.core.findings import Report
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.copies import STACK
from rocm_doctor.machine.outputs.text import heading, layer_lines, tally
from rocm_doctor.reports.lines import finding_lines
from rocm_doctor.rules.trial_rules import describe


def code_block(lines: Iterable[str]) -> str:
    text = "\n".join(lines) or _("none")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def to_markdown(case: Case, report: Report) -> str:
    snapshot, system = case.snapshot, case.snapshot.system
    machine = [
        " / ".join(filter(None, [system.distribution, system.kernel, system.glibc and f"glibc {system.glibc}"])),
        *(f"{gpu.label} [1002:{gpu.facts.pci_id}]" for gpu in case.gpus),
        *(f"ROCm {install.version}: {install.path}" for install in snapshot.rocm.installs),
        *([f"amdgpu {snapshot.driver.version}"] if snapshot.driver.version else []),
        *(["container"] if system.container else []),
        *(f"{name}={value}" for name, value in snapshot.env.items()),
    ]
    shown = [
        package
        for name, package in sorted(case.packages.items())
        if name in STACK or "rocm" in name or name.startswith("amd")
    ]
    details = {
        _("Machine"): machine,
        _("Packages"): [f"{package.name}=={package.version}" for package in shown],
        _("Live probes"): [describe(trial) for trial in (snapshot.live.trials if snapshot.live else ())],
        _("Skipped"): [f"{skipped.id}: {skipped.reason}" for skipped in report.skipped],
    }
    parts = [
        f"## rocm-doctor {__version__}",
        code_block([heading(report), *(line.text for line in layer_lines(report)), tally(report)]),
    ]
    for finding in report.findings:
        parts += [f"### {finding.id}", code_block(line.text for line in finding_lines(finding))]
    parts += [
        f"<details><summary>{title}</summary>\n\n{code_block(lines)}\n\n</details>" for title, lines in details.items()
    ]
    return "\n\n".join(parts)
