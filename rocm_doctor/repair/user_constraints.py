"""Move the user's constraints on the torch family along with a repair, or the next `pip install` would undo it."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from rocm_doctor.changes.action import read_text
from rocm_doctor.changes.actions.write_file import WriteFile
from rocm_doctor.core.machine.torch_family import in_family
from rocm_doctor.core.versions import applies, excludes
from rocm_doctor.environment.environment import Environment
from rocm_doctor.environment.requirements_files import parse_requirements
from rocm_doctor.repair.plan import Plan

# A requirement up to its marker or comment.
_REQUIREMENT = re.compile(r"[A-Za-z][^;#\r\n]*?(?:#\S+)?(?=\s*(?:;|\s#|$))")


def with_constraints_following(plan: Plan, environment: Environment) -> Plan:
    """Add the edits of the files of constraints that the plan breaks. Breaking them has needed consent."""
    arriving = _arriving(plan)
    files = dict.fromkeys(file for file, _pin in environment.installers.local_constraints()) if arriving else {}
    edited, diff = list[str](), plan.diff.splitlines()
    for file in (file for file in files if file and os.access(file, os.W_OK)):
        old = read_text(file)
        if (new := _following(old, arriving, environment)) != old:
            edited.append(str(file))
            diff += difflib.unified_diff(old.splitlines(), new.splitlines(), str(file), str(file), n=0, lineterm="")
    return msgspec.structs.replace(plan, constraint_files=tuple(edited), diff="\n".join(diff))


def constraint_edits(plan: Plan, environment: Environment) -> Iterator[WriteFile]:
    arriving = _arriving(plan)
    for file in map(Path, plan.constraint_files):
        yield WriteFile(file.resolve(), _following(read_text(file), arriving, environment))


def _arriving(plan: Plan) -> dict[str, str]:
    return {change.name: change.new for change in plan.changes if change.new and in_family(change.name)}


def _following(text: str, arriving: Mapping[str, str], environment: Environment) -> str:
    lines = text.splitlines(keepends=True)
    for number, pin in parse_requirements(text.removeprefix("\ufeff")).requirements:
        version, line = arriving.get(pin.name), lines[number - 1]
        has_hashes = "--hash" in line or line.rstrip().endswith("\\")  # We cannot renew those.
        if version and excludes(pin, version) and applies(pin, environment.python.markers) and not has_hashes:
            lines[number - 1] = _REQUIREMENT.sub(f"{pin.name}=={version}", line, count=1)
    return "".join(lines)
