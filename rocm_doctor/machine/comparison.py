"""What differs between two snapshots."""

from collections.abc import Iterator
from typing import Any

import msgspec

from rocm_doctor.core.i18n import _
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.reports.lines import Line

# These change from one moment to the next, or repeat other facts.
_NOISE = ("vram_used_bytes", "model_cache_free_bytes", "markers", "time", "label")


class Change(msgspec.Struct, frozen=True):
    fact: str
    a: Any
    b: Any


class Comparison(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    changes: tuple[Change, ...]
    only_in_a: tuple[str, ...]  # Finding ids.
    only_in_b: tuple[str, ...]


def _flatten(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in _NOISE:
                yield from _flatten(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list | tuple) and value and isinstance(value[0], dict):
        for index, item in enumerate(value):
            # GPUs go by position, since several share a name.
            yield from _flatten(item, f"{path}.{index if path == 'gpus' else item.get('name', index)}")
    elif value not in (None, (), []):
        yield path, value


def _facts(diagnosis: Diagnosis) -> dict[str, Any]:
    case = diagnosis.case
    facts = msgspec.to_builtins(case.snapshot)
    facts["packages"] = dict(sorted(case.versions.items()))
    if case.snapshot.live:
        trials = case.snapshot.live.trials
        facts["live"] = {" ".join(filter(None, (t.id or t.kind, t.subject, t.device))): t.result for t in trials}
    return dict(_flatten(facts, ""))


def compare(a: Diagnosis, b: Diagnosis) -> Comparison:
    before, after = _facts(a), _facts(b)
    ids_a, ids_b = ({finding.id for finding in side.report.findings} for side in (a, b))
    facts = sorted(before | after, key=lambda fact: fact.split(".")[0])
    return Comparison(
        changes=tuple(Change(f, before.get(f), after.get(f)) for f in facts if before.get(f) != after.get(f)),
        only_in_a=tuple(sorted(ids_a - ids_b)),
        only_in_b=tuple(sorted(ids_b - ids_a)),
    )


def _shown(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else _("none") if value is None else str(value)


def comparison_lines(comparison: Comparison, name_a: str, name_b: str) -> Iterator[Line]:
    for name, ids in ((name_a, comparison.only_in_a), (name_b, comparison.only_in_b)):
        if ids:
            yield Line(_("Found only in {name}: {ids}").format(name=name, ids=", ".join(ids)), "strong")
    for change in comparison.changes:
        yield Line(f"{change.fact}: {_shown(change.a)} → {_shown(change.b)}")
    if not comparison.changes:
        yield Line(_("The two snapshots hold the same facts."), "ok")
