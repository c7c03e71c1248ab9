"""The changes that stand in an environment, as one small file that repeats them on a fresh copy of its image."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from rocm_doctor.changes.store import Store
from rocm_doctor.core.errors import DoctorError, InputError, cannot_read, change_cut_short
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.snapshot import Cure
from rocm_doctor.core.machine.torch_family import TorchIndex, in_family
from rocm_doctor.core.redaction import hide_secrets
from rocm_doctor.core.text import shell
from rocm_doctor.core.versions import PackageChange, rocm_tag, same_version, series
from rocm_doctor.environment.environment import Environment
from rocm_doctor.environment.variables import UV_CONSTRAINT
from rocm_doctor.machine.standing_repairs import standing_journals
from rocm_doctor.wheels.choice.listed_builds import RADEON, channel_of, home_of
from rocm_doctor.wheels.choice.ranking import index_url
from rocm_doctor.wheels.exports import run_pip, run_pip_on

VERSION = 1
MAX_BYTES = 2_000_000
MOST_NAMED = 8
Name = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][\w.-]*\Z")]
Release = Annotated[str, msgspec.Meta(pattern=r"\A[\w.!+-]+\Z")]


class SavedRepair(msgspec.Struct, frozen=True, kw_only=True):
    repair_version: int
    time: str = ""
    executable: str = "python3"
    image: dict[str, str]  # What tells one image and its GPUs from another.
    untouched: dict[str, str]  # The versions of the other packages.
    packages: dict[Name, tuple[str | None, Release | None]]  # Before and after.
    torch_index: TorchIndex | None = None
    variables: dict[Name, str | None] = {}
    cures: tuple[Cure, ...] = ()
    guard: bool = False


class _Head(msgspec.Struct):
    repair_version: int


def _image(case: Case) -> dict[str, str]:
    snapshot = case.snapshot
    return {
        "Python": series(snapshot.python.version),
        "system": snapshot.system.distribution or "",
        "architecture": snapshot.system.architecture or "",
        "ROCm": ", ".join(install.version or "?" for install in snapshot.rocm.installs),
        "GPU": ", ".join(sorted({gpu.gfx for gpu in case.training_gpus if gpu.gfx})),
    }


def gather(case: Case) -> tuple[SavedRepair, list[str]]:
    """Gather the standing repair, and the packages left out because something else has changed them since."""
    environment = Environment(case.snapshot.python)
    if Store.of(environment).unfinished is not None:
        raise change_cut_short()
    journals = standing_journals(environment)
    now = case.versions
    moves: dict[str, tuple[str | None, str | None]] = {}
    for change in (change for journal in journals for change in journal.changes):
        moves[change.name] = (moves.get(change.name, (change.old,))[0], change.new)
    overtaken = [name for name, (_old, new) in moves.items() if not same_version(now.get(name), new)]
    packages = {name: move for name, move in sorted(moves.items()) if name not in overtaken}
    variables = {name: value for journal in journals for name, value in journal.variables.items()}
    variables.pop(UV_CONSTRAINT, None)
    workspace = case.snapshot.workspace
    if not (packages or variables or workspace.cures or workspace.guard):
        raise DoctorError(_("No repair stands in this environment, so there is nothing to export."))
    recorded = next((journal.torch_index for journal in reversed(journals) if journal.torch_index), None)
    needs_index = any(in_family(name) and new for name, (_old, new) in packages.items())
    saved = SavedRepair(
        repair_version=VERSION,
        time=case.snapshot.time or "",
        executable=case.snapshot.python.executable,
        image=_image(case),
        untouched={name: version for name, version in sorted(now.items()) if name not in moves},
        packages=packages,
        torch_index=(recorded or _usual_index(case)) if needs_index else None,
        variables={name: value and hide_secrets(value) for name, value in variables.items()},
        cures=workspace.cures,
        guard=workspace.guard is not None,
    )
    return saved, overtaken


def _usual_index(case: Case) -> TorchIndex | None:
    """The journals of 0.1.0 name none."""
    torch = case.snapshot.torch.version if case.snapshot.torch else ""
    url = index_url(case, case.build) if case.build else home_of(case.tables, torch) if rocm_tag(torch) else None
    return TorchIndex(url, channel_of(torch) == RADEON) if url else None


def encode(saved: SavedRepair) -> str:
    return msgspec.json.format(msgspec.json.encode(saved).decode())


def load_repair(path: Path) -> SavedRepair:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES).decode("utf-8-sig")
        if msgspec.json.decode(text, type=_Head).repair_version > VERSION:
            raise InputError(_("{path} was written by a newer rocm-doctor. Upgrade this one.").format(path=path))
        return msgspec.json.decode(text, type=SavedRepair)
    except OSError as error:
        raise cannot_read(path, error) from error
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        message = _("{path} is damaged, or was not written by `rocm-doctor history --export`: {error}")
        raise InputError(message.format(path=path, error=error)) from error


def require_same_image(saved: SavedRepair, case: Case) -> None:
    """A package may be as it was before the repair, or after. Outside torch's family, one side may lack it."""
    facts = [(name, here, saved.image.get(name, "")) for name, here in _image(case).items()]
    differing = [
        (name, here, there) for name, here, there in facts if here != there and (name != "GPU" or (here and there))
    ]
    states: dict[str, tuple[str | None, str | None]]
    states = {name: (version, version) for name, version in saved.untouched.items()} | saved.packages
    states = dict.fromkeys(filter(in_family, case.packages), (None, None)) | states
    for name, (old, new) in sorted(states.items(), key=lambda item: not in_family(item[0])):
        here = case.versions.get(name)
        if (here or (name == "torch" and name in saved.untouched)) and not (
            same_version(here, old) or same_version(here, new)
        ):
            differing.append((name, here or "", old or ""))
    if differing:
        row = _("  {name}: {here} here, {there} there")
        lines = [row.format(name=n, here=here or _("none"), there=there or _("none")) for n, here, there in differing]
        advice = _(
            "If you changed those by hand before the repair, do so here too. Or let `rocm-doctor heal` repair this one."
        )
        more = ["  …"] * bool(lines[MOST_NAMED:])
        heading = _("That repair was made on another image, so nothing was changed:")
        raise DoctorError("\n".join([heading, *lines[:MOST_NAMED], *more, advice]))


def changes_left(saved: SavedRepair, case: Case) -> tuple[PackageChange, ...]:
    """List the changes still to make. While any is left, those that only reinstalled count: files were at fault."""
    now = case.versions
    changes = [PackageChange(name, now.get(name), new) for name, (_old, new) in saved.packages.items()]
    moving = [change for change in changes if not same_version(change.old, change.new)]
    again = [c for c in changes if moving and c.new and c not in moving and same_version(*saved.packages[c.name])]
    return (*moving, *again)


def dockerfile_lines(saved: SavedRepair) -> Iterator[str]:
    python, moves = saved.executable, saved.packages.items()
    pins = {name: shell(f"{name}=={new}") for name, (_old, new) in moves if new}
    yield f"# A repair by rocm-doctor, for an image with Python {saved.image['Python']}. Put it after your FROM line."
    # What arrives may share its folder with what leaves, as the Tritons do.
    if leaving := [name for name, (old, _new) in moves if old]:
        yield f"RUN {shell(python, '-m', 'pip', 'uninstall', '--yes', *leaving)}"
    family = [pin for name, pin in pins.items() if in_family(name)]
    if saved.torch_index and family:
        yield from run_pip_on(saved.torch_index, "--no-deps", *family, python=python)
    if others := [pin for name, pin in pins.items() if not (in_family(name) and saved.torch_index)]:
        yield run_pip("--no-deps", *others, python=python)
    cured = {name: value for cure in saved.cures for name, value in cure.new.items()}
    for name, value in (saved.variables | cured).items():
        quoted = json.dumps(value, ensure_ascii=False).replace("$", "\\$")
        yield f"# Leave {name} unset." if value is None else f"ENV {name}={quoted}"
    if any(cure.patch for cure in saved.cures):
        yield "# A cure that is no variable is left out. On the GPU, run: rocm-doctor kernels --apply"
    if saved.guard:
        yield "# The guard is left out. To have it, run: rocm-doctor guard --yes"
