"""The actions that carry a plan out."""

from pathlib import Path

from rocm_doctor.changes.action import Action
from rocm_doctor.changes.actions.set_startup import SetStartup
from rocm_doctor.changes.actions.swap_packages import SwapPackages
from rocm_doctor.core.facts.machine_case import Case
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import GIB
from rocm_doctor.environment.installers import local_path
from rocm_doctor.environment.trees import require_space, tree_size
from rocm_doctor.repair.guard_state import constraints_after
from rocm_doctor.repair.plan import Plan
from rocm_doctor.wheels.resolving.uv import Project, Uv

UNPACKED_PER_DOWNLOADED = 2
ASSUMED_TORCH_DOWNLOAD_GIB = 1.5  # Where the tables have no figure.


def require_room(case: Case, plan: Plan, *places: Path) -> None:
    needed = _space_needed(case, plan)
    for place in places:
        require_space(place, needed)


def _space_needed(case: Case, plan: Plan) -> int:
    """An estimate for a new torch, which dwarfs the rest."""
    torch = next((change.new for change in plan.changes if change.name == "torch"), None)
    if not torch or not plan.torch_index:
        return 0
    if folder := local_path(plan.torch_index.url):
        arriving = (f"{change.name.replace('-', '_')}-{change.new}-*.whl" for change in plan.changes if change.new)
        downloaded = sum(max(map(tree_size, folder.rglob(pattern)), default=0) for pattern in arriving)
    else:
        build = case.tables.build(torch)
        downloaded = int(((build and build.index.download_gib) or ASSUMED_TORCH_DOWNLOAD_GIB) * GIB)
    return downloaded * UNPACKED_PER_DOWNLOADED


def actions_for(plan: Plan, case: Case, uv: Uv) -> list[Action]:
    def download(stage: Path) -> None:
        if arriving := {change.name: change.new for change in plan.changes if change.new}:
            require_room(case, plan, uv.cache, stage, uv.environment.site)
            uv.progress(_("Downloading packages: {count}").format(count=len(arriving)))
            requirements = [f"{name}=={version}" for name, version in arriving.items()]
            from_torch_index = arriving.keys() & plan.from_torch_index
            uv.download(Project(requirements, torch_index=plan.torch_index, from_torch_index=from_torch_index), stage)
        uv.progress(_("Moving the old files aside and the new ones in"))

    actions: list[Action] = [SwapPackages(plan.changes, download)] if plan.changes else []
    guard = constraints_after(case, plan.changes)
    return [*actions, SetStartup(plan.variables, guard)] if plan.variables or guard else actions
