"""Is there more than one copy of a package, or more than one record?"""

from collections.abc import Sequence

from rocm_doctor.core.findings import Finding, Require, UseCopy
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.copies import STACK, in_the_way
from rocm_doctor.core.machine.snapshot import Package
from rocm_doctor.core.machine.torch_family import in_family
from rocm_doctor.rules.base import Findings, found, manual, rule
from rocm_doctor.rules.machine.helpers import automatic, use_copies


def _recorded_twice(first: Package, others: Sequence[Package]) -> Finding:
    words = {"name": first.name, "version": first.version}
    if all(other.state == "stale" for other in others):
        summary = _(
            "The files are those of {name} {version}. Remove the other record, with what is left of its files."
        ).format(**words)
        fix = automatic("safe", summary, UseCopy(first.name, first.path))
    elif in_family(first.name):
        fix = manual(_("Its files do not tell which record is true. Install {name} again.").format(**words))
    else:
        summary = _("Its files do not tell which record is true. Install {name} again.").format(**words)
        fix = automatic("consent", summary, Require((first.name,), reinstall=True))
    message = _("{name} is recorded twice, with different versions.").format(**words)
    return found("warning", message, [copy.path for copy in (first, *others)], fix, [first.name])


def _recorded_in_vain(first: Package, dead: Sequence[Package]) -> Finding:
    message = _("pip and the libraries take {name} for {recorded}, but Python imports {version}.")
    message = message.format(name=first.name, recorded=dead[0].version, version=first.version)
    fix = automatic("safe", _("Remove the record whose files are gone."), UseCopy(first.name, first.path))
    return found("warning", message, [copy.path for copy in (*dead, first)], fix, [first.name])


def _hidden_by_a_folder(case: Case, folder: Package, hidden: Package) -> Finding:
    message = _("{path} holds no package, and Python imports it in place of {name} {version}.")
    message = message.format(path=folder.path, name=hidden.name, version=hidden.version)
    return found("error", message, [hidden.path], use_copies(case, [hidden], consent=True), [hidden.name])


def _hiding(case: Case, first: Package, own: Package) -> Finding:
    if first.location == case.snapshot.python.user_site:
        fix = manual(_("Keep the user site out of this environment."), "export PYTHONNOUSERSITE=1")
    elif first.pythonpath:
        fix = manual(_("Take {folder} out of PYTHONPATH.").format(folder=first.pythonpath))
    else:
        fix = manual(_("Uninstall the copy that you do not want."))
    message = _("{name} {version} hides the environment's own {hidden}.")
    message = message.format(name=first.name, version=first.version, hidden=own.version)
    return found("warning", message, [first.path, own.path], fix, [first.name])


@rule("libraries")
def package_shadowed(case: Case) -> Findings:
    """A second copy of a package hides the first.

    The user site and PYTHONPATH come before the environment's own folder, so upgrading the environment
    changes nothing. Two dist-info folders in one place make pip and transformers misread the version.

    Repair: Remove the copy that you do not want. `rocm-doctor fix` removes a record that the files contradict.

    Source: https://docs.python.org/3/library/site.html
    """
    site = case.snapshot.python.site_packages
    for first in filter(None, map(case.packages.get, STACK)):
        others = [copy for copy in case.snapshot.packages if copy.name == first.name and copy.version != first.version]
        if beside := [copy for copy in others if copy.location == first.location and copy.info and first.info]:
            yield _recorded_twice(first, beside)
        elif dead := [copy for copy in in_the_way(case.snapshot.packages, first) if copy in others]:
            yield _recorded_in_vain(first, dead)
        elif first.damaged and not first.info and others:
            yield _hidden_by_a_folder(case, first, others[0])
        # An environment that overrides what it inherits does so on purpose.
        elif first.location != site and (own := [copy for copy in others if copy.location == site and copy.is_there]):
            yield _hiding(case, first, own[0])
