"""Where a good copy of a package is only hidden, the repair is to uncover it, whichever rule found the fault."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rocm_doctor.core.findings import Finding, UseCopy
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.copies import can_be_uncovered, using
from rocm_doctor.core.machine.snapshot import Package
from rocm_doctor.core.machine.torch_family import in_family
from rocm_doctor.core.versions import satisfies
from rocm_doctor.rules.engine import Ruling, run_rules
from rocm_doctor.rules.machine.helpers import use_copies

_DONE_BY_OTHER_MEANS = ("package-shadowed",)  # It does not say that the hidden copy is the better one.


def with_uncovering(case: Case, rulings: Sequence[Ruling], finding: Finding) -> Finding:
    """Give a finding that repair, if the rules would be content with a hidden copy."""
    fix = finding.fix
    if not fix or finding.id in _DONE_BY_OTHER_MEANS or any(isinstance(action, UseCopy) for action in fix.actions):
        return finding
    about_torch = fix.replaces_torch or (finding.layer == "torch" and finding.severity == "error" and not fix.actions)
    for wanted in _choices(case, ["torch"] if about_torch else finding.subject):
        after = Case(using(case.snapshot, wanted), case.tables, case.goal)
        if _is_cured(finding, rulings, run_rules([ruling.rule for ruling in rulings], after)):
            return replace(finding, fix=use_copies(case, wanted, consent=about_torch and fix.level == "consent"))
    return finding


def _hidden(case: Case, name: str) -> list[Package]:
    packages = case.snapshot.packages
    named = (copy for copy in packages if copy.name == name and satisfies(copy.version, ""))
    return [copy for copy in named if can_be_uncovered(packages, copy)]


def _choices(case: Case, names: Sequence[str]) -> Iterator[list[Package]]:
    """Yield, for each layer, the hidden copies of these packages there, with those that belong to them."""
    hidden = [copy for name in names for copy in _hidden(case, name)]
    for location in dict.fromkeys(copy.location for copy in hidden):
        wanted = [copy for copy in hidden if copy.location == location]
        for copy in wanted:  # It grows.
            there = (found for name in _belonging(case, copy) for found in _hidden(case, name))
            wanted += [found for found in there if found.location == location and found not in wanted]
        yield wanted


def _belonging(case: Case, copy: Package) -> set[str]:
    """Name what must come with a copy: a torch's family, or what a library requires and the copies in effect lack."""
    if copy.name == "torch":
        return set(filter(in_family, case.packages))
    needs = (needed for needed in case.requirements_of(copy) if needed.name in case.packages)
    return {
        n.name for n in needs if not in_family(n.name) and not satisfies(case.packages[n.name].version, n.specifier)
    }


def _is_cured(finding: Finding, before: Sequence[Ruling], after: Sequence[Ruling]) -> bool:
    """Whether the finding's rule passes, no rule that passed fails, and torch need not be replaced after all."""
    earlier = {ruling.rule.id: ruling for ruling in before}
    for new in after:
        old = earlier[new.rule.id]
        if new.rule.id == finding.id and (new.skipped or any(map(finding.is_same_fault, new.findings))):
            return False
        if new.failed and not old.failed:
            hopeless = any(not f.fix or f.fix.replaces_torch or not f.fix.actions for f in new.findings)
            if not (old.skipped or old.findings) or (hopeless and new.rule.layer in ("rocm", "torch")):
                return False
    return True
