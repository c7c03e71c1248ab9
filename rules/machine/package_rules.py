"""Are the training libraries there, new enough, and content with each other?"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace
from packaging.requirements import Requirement

from rocm_doctor.core.findings import Fix, InstallFromTorchIndex, Require, Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.snapshot import Package
from rocm_doctor.core.machine.torch_family import COMPANIONS, in_family
from rocm_doctor.core.versions import is_below, name_of, numbers, parsed, satisfies
from rocm_doctor.rules.base import Findings, Skip, found, manual, rule
from rocm_doctor.rules.machine.helpers import automatic
from rocm_doctor.rules.machine.issue_matching import reported
from rocm_doctor.rules.machine.resource_rules import model_name
from rocm_doctor.wheels.choice.ranking import companion_requirement

OLDEST_PYTHON = (3, 10)  # Of transformers 5.
PYTHON = ("python-too-old",)
_HAVE_OWN_RULES = {"torch", *COMPANIONS}
# transformers verifies these when it is imported, and raises.
_ENFORCED = {"huggingface-hub", "tokenizers", "safetensors", "numpy", "regex", "packaging", "tqdm", "pyyaml"}


class Unmet(NamedTuple):
    needed: Requirement
    by: Package | None  # None: the recipe.
    have: Package | None
    how: Literal["missing", "old", "conflict"]
    asked: bool = True  # False: it comes from the default recipe, and the user may train something else.

    @property
    def fatal(self) -> bool:
        return self.by is None or (self.by.name == "transformers" and self.needed.name in _ENFORCED)

    @property
    def text(self) -> str:
        return f"{self.needed.name}{self.needed.specifier}"

    @property
    def evidence(self) -> str:
        who = (
            f"{self.by.name} {self.by.version}" if self.by else _("The job") if self.asked else _("The default recipe")
        )
        have = self.have.path if self.have else _("none")
        return _("{who} requires {requirement}; installed: {have}").format(who=who, requirement=self.text, have=have)


def unmet(case: Case, needed: Requirement, by: Package | None) -> Unmet | None:
    have = case.packages.get(needed.name)
    if have is None:
        return Unmet(needed, by, None, "missing")
    failing = [clause for clause in needed.specifier if satisfies(have.version, str(clause)) is False]
    low = any(numbers(have.version) <= numbers(clause.version) and clause.operator[0] in ">=~" for clause in failing)
    return Unmet(needed, by, have, "old" if low else "conflict") if failing else None


def _unmet(case: Case, how: str) -> Iterator[Unmet]:
    """Yield the unmet requirements of the recipe, and of the packages that it requires."""
    for wanted in parsed(case.goal.requirements):
        owner = case.packages.get(wanted.name) if wanted.name not in _HAVE_OWN_RULES else None
        for needed, by in [
            (wanted, None),
            *((needed, owner) for needed in (case.requirements_of(owner) if owner else ())),
        ]:
            if needed.name not in _HAVE_OWN_RULES and (fault := unmet(case, needed, by)) and fault.how == how:
                goal = case.goal
                yield fault._replace(asked=goal.model_asked or wanted.name in map(name_of, goal.of_files))


def _holders(case: Case, fault: Unmet) -> Iterator[str]:
    """Describe the packages that refuse the needed version and that a repair never moves: they build on torch."""
    floor = next((clause.version for clause in fault.needed.specifier if clause.operator == ">="), None)
    movable = set(map(name_of, case.goal.requirements))
    for name, pin in case.dependents(fault.needed.name).items():
        holder = case.packages[name]
        on_torch = any(in_family(needed.name) for needed in case.requirements_of(holder))
        if floor and on_torch and name not in movable and is_below(pin.specifier, floor):
            message = _("{package} {version} requires {requirement}, which this breaks.")
            yield message.format(package=name, version=holder.version, requirement=f"{pin.name}{pin.specifier}")


def _install(case: Case, faults: list[Unmet]) -> Fix:
    # What a library asks for is met by resolving that library again, at whichever version the plan gives it.
    wanted = tuple(dict.fromkeys(fault.text if fault.by is None else fault.needed.name for fault in faults))
    owners = tuple(dict.fromkeys(fault.by.name for fault in faults if fault.by))
    shown = ", ".join(dict.fromkeys(fault.text for fault in faults))
    breaks_a_pin = any(any(_holders(case, fault)) for fault in faults)
    summary = _("Install {requirements}.").format(requirements=shown)
    return automatic("consent" if breaks_a_pin else "safe", summary, Require((*wanted, *owners)))


def _report(case: Case, faults: list[Unmet], message: str, mild: Severity = "warning", model: str = "") -> Findings:
    if faults:
        names = ", ".join(
            dict.fromkeys(f"{f.needed.name} {f.have.version}" if f.have else f.needed.name for f in faults)
        )
        severity = "error" if any(fault.fatal for fault in faults) else mild
        evidence, subject = [fault.evidence for fault in faults], [fault.needed.name for fault in faults]
        evidence += [sentence for fault in faults for sentence in _holders(case, fault)]
        yield found(severity, message.format(names=names, model=model), evidence, _install(case, faults), subject)


def _need_comparable(case: Case, name: str) -> None:
    package = case.packages.get(name)
    if package is None:
        raise Skip(_("{name} is not installed").format(name=name))
    if satisfies(package.version, "") is None:
        raise Skip(_("the version {version} cannot be compared").format(version=package.version))


@rule("libraries")
def python_too_old(case: Case) -> Findings:
    """This Python is too old for Gemma 4's libraries.

    Every transformers that knows Gemma 4 needs Python 3.10 or later, so pip quietly installs an older one.

    Repair: Make a new environment from a newer Python with `rocm-doctor install`.

    Source: https://pypi.org/project/transformers/
    """
    python = case.snapshot.python
    if not numbers(python.version):
        raise Skip(_("the version {version} cannot be compared").format(version=python.version))
    if numbers(python.version) < OLDEST_PYTHON:
        fix = manual(_("Make a new environment from a newer Python."), "rocm-doctor install --python python3.12")
        yield found(
            "error",
            _("Python {version} is too old: the libraries need 3.10 or later.").format(version=python.version),
            [python.executable],
            fix,
        )


@rule("libraries", "momentary", "any-package", after=PYTHON)
def package_missing(case: Case) -> Findings:
    """A package that training needs is not installed.

    The recipe requires it, or one of the recipe's libraries does.

    Repair: Let `rocm-doctor fix` install it. A plain `pip install` may replace the ROCm torch on the way.

    Source: recipes/
    """
    for finding in _report(case, list(_unmet(case, "missing")), _("Not installed: {names}.")):
        records = (package.path for package in case.snapshot.packages if package.name in finding.subject)
        left = (_("{path} is there, but the package's files are gone.").format(path=path) for path in records)
        yield replace(finding, evidence=(*finding.evidence, *left))
    for name in COMPANIONS:
        if name in case.goal.of_files and name not in case.packages and "torch" in case.packages:
            message = _("Not installed: {names}.").format(names=name)
            yield found("error", message, [_("The files need it.")], _companion(case, name), [name])


def _companion(case: Case, name: str) -> Fix:
    if not (known := companion_requirement(case, name)):
        return manual(_("Install {name} from where this torch came from.").format(name=name))
    summary = _("Install {requirement} from {index}.").format(requirement=known[0], index=known[1])
    return automatic("safe", summary, InstallFromTorchIndex((known[0],), known[1], known[2]))


@rule("libraries", after=PYTHON)
def transformers_too_old(case: Case) -> Findings:
    """transformers is too old for the model.

    Gemma 4 loads from 5.5.0 on, but 5.5.0 and 5.5.1 compute its shared attention layers wrongly in
    training, without any error. 5.5.2 is the first that trains it.

    Repair: Let `rocm-doctor fix` upgrade it. `pip install -U transformers` can bring a huggingface_hub that
    other installed packages reject.

    Source: https://github.com/huggingface/transformers/issues/45242
    """
    _need_comparable(case, "transformers")
    faults = [fault for fault in _unmet(case, "old") if fault.needed.name == "transformers"]
    if any(fault.by is None for fault in faults):
        return _report(case, faults, _("{names} is too old to train {model}."), model=model_name(case))
    return _report(case, faults, _("Older than required: {names}."))


@rule("libraries", after=PYTHON)
def hub_too_old(case: Case) -> Findings:
    """huggingface_hub is older than transformers needs.

    It is left behind when transformers is installed with `--no-deps`, or when another package holds it
    below 1.0. The import fails with "cannot import name 'is_offline_mode'".

    Repair: Let `rocm-doctor fix` find a version that every installed package accepts.

    Source: https://github.com/pydantic/pydantic-ai/issues/4092
    """
    _need_comparable(case, "huggingface-hub")
    faults = [fault for fault in _unmet(case, "old") if fault.needed.name == "huggingface-hub"]
    return _report(case, faults, _("Older than required: {names}."))


@rule("libraries", "momentary", "any-package", after=PYTHON)
def package_too_old(case: Case) -> Findings:
    """A package is older than the recipe or one of its libraries needs.

    That usually shows as an ImportError or an unexpected keyword deep inside another library.

    Repair: Let `rocm-doctor fix` upgrade it without touching torch.

    Source: recipes/
    """
    faults = [fault for fault in _unmet(case, "old") if fault.needed.name not in ("transformers", "huggingface-hub")]
    yield from _report(case, faults, _("Older than required: {names}."))
    transformers = case.packages.get("transformers")
    if faults or not transformers or numbers(transformers.version) < (5,):
        return
    for name, oldest in case.tables.oldest_known.items():
        wanted, have = f"{name}>={oldest.version}", case.packages.get(name)
        if have and () < numbers(have.version) < numbers(oldest.version):
            message = _("{name} {version} is older than any release that is known to train with transformers 5.")
            fix = automatic("safe", _("Install {requirements}.").format(requirements=wanted), Require((wanted,)))
            severity: Severity = "error" if oldest.proven else "warning"
            yield found(severity, message.format(name=name, version=have.version), [have.info], fix)


@rule("libraries", "any-package", after=(*PYTHON, "transformers-too-old"))
def package_conflict(case: Case) -> Findings:
    """A package is newer than one of the training libraries accepts.

    transformers refuses to import beside a huggingface_hub or tokenizers outside its range. Other upper
    limits are mostly caution. Some pairs, such as peft and torchao, clash without declaring any limit.

    Repair: Let `rocm-doctor fix` find versions that agree.

    Source: https://pip.pypa.io/en/stable/cli/pip_check/
    """
    yield from _report(case, list(_unmet(case, "conflict")), _("Outside the accepted range: {names}."), mild="info")
    yield from reported(case, "package-conflict")
