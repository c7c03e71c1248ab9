"""The page of each finding id: a rule's docstring, or an entry of rules/data/pages/."""

import inspect
from collections.abc import Iterable
from functools import cache
from typing import Any

import msgspec

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.findings import Layer
from rocm_doctor.core.i18n import _
from rocm_doctor.rules import files, machine, runs
from rocm_doctor.rules.base import Rule
from rocm_doctor.tables.sets import DATA, read_table


class Page(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """In English; translate each text where it is shown."""

    id: str
    layer: Layer
    title: str
    why: str
    repair: str
    source: str


def _from_docstring(rule: Rule[Any]) -> Page:
    title, why, repair, source = (" ".join(part.split()) for part in (inspect.getdoc(rule.check) or "").split("\n\n"))
    return Page(rule.id, rule.layer, title, why, repair.removeprefix("Repair: "), source.removeprefix("Source: "))


@cache
def pages() -> dict[str, Page]:
    """Where rules of several kinds share an id, only the first of them has a docstring."""
    of_runs = (*runs.TRIAL_RULES, *runs.ROW_RULES, *runs.USE_RULES, *runs.JOB_RULES)
    found = {rule.id: _from_docstring(rule) for rule in (*machine.RULES, *files.RULES, *of_runs) if rule.check.__doc__}
    for file in sorted(DATA.glob("pages/*.toml")):
        for name, fields in read_table(file, dict[str, dict[str, Any]]).items():
            found[name] = msgspec.convert({"id": name} | fields, Page)
    return found


def command_that_finds(name: str) -> str:
    """To run after the repair. Most ids that belong to no rule come from the output of a job."""
    commands = {
        "check": machine.RULES,
        "check FILE": files.RULES,
        "kernels": runs.TRIAL_RULES,
        "rehearse -- python train.py": runs.JOB_RULES,
        "smoke --data FILE": (*runs.ROW_RULES, *runs.USE_RULES),
    }
    finders = (command for command, rules in commands.items() if any(rule.id == name for rule in rules))
    others = {
        "smoke-": "smoke",
        "rehearsal-": "rehearse -- python train.py",
        "wheel-": "pin",
        "guard-": "check",
        "rule-": "check",
    }
    named = (command for prefix, command in others.items() if name.startswith(prefix))
    return "rocm-doctor " + next(finders, next(named, "run -- python train.py"))


def known_ids(given: Iterable[str]) -> tuple[str, ...]:
    """Each may be a list with commas."""
    ids = tuple(name.strip() for names in given for name in names.split(","))
    if unknown := [name for name in ids if name not in pages()]:
        raise InputError(_("There is no finding called {id}. `rocm-doctor rules` lists them.").format(id=unknown[0]))
    return ids
