"""`tables`: say how old they are, and when asked install a newer set."""

import datetime
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import urlopen

import msgspec

from rocm_doctor.core.errors import DoctorError, InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.redaction import hide_secrets
from rocm_doctor.core.tables import Tables
from rocm_doctor.environment.installers import FETCH_SECONDS, local_path
from rocm_doctor.machine.outputs.text import OLD_AFTER_DAYS
from rocm_doctor.reports.lines import Line, next_line, paragraph
from rocm_doctor.system.trees import write_durably
from rocm_doctor.tables import sets as table_sets
from rocm_doctor.tables.matrix import checked, load_tables
from rocm_doctor.workflows.dialogue import Dialogue

MAX_BYTES = 5_000_000


class TablesStatus(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    date: str
    age_days: int | None
    installed: str | None  # The file of the set in use; None for the built-in tables.
    builds: int
    known_issues: int
    go_ahead: str | None = None  # After a refusal.


def status() -> TablesStatus:
    tables = load_tables()
    built_in = tables.date == table_sets.built_in_content()["date"]
    return TablesStatus(
        date=tables.date,
        age_days=tables.age_on(datetime.date.today().isoformat()),
        installed=None if built_in else str(table_sets.installed_path()),
        builds=len(list(tables.builds())),
        known_issues=len(tables.known_issues),
    )


def status_lines(found: TablesStatus) -> Iterator[Line]:
    message = _("The tables are of {date}. Age in days: {days}. Builds of torch: {builds}. Known faults: {issues}.")
    yield from paragraph(
        message.format(date=found.date, days=found.age_days, builds=found.builds, issues=found.known_issues)
    )
    yield from paragraph(
        _("They were installed into {path}.").format(path=found.installed)
        if found.installed
        else _("They came with this release of rocm-doctor.")
    )
    if is_old := (found.age_days or 0) > OLD_AFTER_DAYS:
        yield from paragraph(_("That is old. Upgrade rocm-doctor, or install a newer set."), tone="warning")
    yield next_line("rocm-doctor tables --install URL" if is_old else "rocm-doctor check")


def install(source: str, dialogue: Dialogue) -> TablesStatus:
    old, shown = load_tables(), hide_secrets(source)
    try:
        data = _fetch(source)
        content = table_sets.parse_set(data)
        new = checked(content)
        day = datetime.date.fromisoformat(new.date)
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        reason = hide_secrets(str(getattr(error, "reason", error)))
        raise InputError(_("Cannot use the tables in {path}: {error}").format(path=shown, error=reason)) from error
    if day > datetime.date.today() + datetime.timedelta(days=1):  # No later set could ever replace it.
        raise InputError(_("Those tables are dated {date}, which is in the future.").format(date=new.date))
    if new.date <= old.date:
        message = _("Those tables are of {date}, and the ones in use are of {current}. Nothing was changed.")
        raise DoctorError(message.format(date=new.date, current=old.date))
    if not dialogue.approves(_("Use these tables from now on?"), _differences(old, new)):
        return msgspec.structs.replace(status(), go_ahead=dialogue.refuse())
    try:
        table_sets.installed_path().parent.mkdir(parents=True, exist_ok=True)
        write_durably(table_sets.installed_path(), data)
    except OSError as error:
        raise DoctorError(
            _("Cannot write {path}: {error}").format(path=error.filename, error=error.strerror)
        ) from error
    return status()


def reset(dialogue: Dialogue) -> TablesStatus:
    if table_sets.installed_set():
        aside = table_sets.installed_path().replace(table_sets.installed_path().with_suffix(".old.toml"))
        dialogue.show(paragraph(_("The set that was installed is now in {path}.").format(path=aside)))
    return status()


def exported() -> str:
    return table_sets.encode_set(table_sets.current_content(table_sets.installed_set())).decode()


def _fetch(source: str) -> bytes:
    path: Path | None = local_path(source)
    with path.open("rb") if path else urlopen(source, timeout=FETCH_SECONDS) as stream:
        data: bytes = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(_("it is over 5 MB"))
    return data


def _hosts(tables: Tables) -> set[str]:
    urls = [url for channel in tables.channels.values() for url in (channel.url, channel.nightly_url) if url]
    return {
        urlsplit(url)._replace(path="").geturl() or url for url in (*urls, *(i.url for i in tables.indexes.values()))
    }


def _differences(old: Tables, new: Tables) -> Iterator[Line]:
    yield Line(f"{old.date} → {new.date}", "strong")
    before: dict[str, Any] = msgspec.structs.asdict(old)
    for name, rows in msgspec.structs.asdict(new).items():
        if isinstance(rows, dict) and rows != before[name]:
            changed = [
                f"{'~' if key in before[name] else '+'}{key}" for key in rows if rows[key] != before[name].get(key)
            ]
            gone = [f"-{key}" for key in before[name] if key not in rows]
            yield from paragraph(f"{name}: {' '.join([*changed, *gone])}", "  ")
    if hosts := sorted(_hosts(new) - _hosts(old)):
        message = _("They would have torch installed from a new place, so accept them only if you trust it: {hosts}")
        yield from paragraph(message.format(hosts=", ".join(hosts)), tone="warning")
    yield Line()
