"""The tables against each other, and users' tables over them."""

import re

import msgspec
import pytest

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.devices import override_target
from rocm_doctor.core.versions import local_tag, numbers, satisfies, series
from rocm_doctor.machine.judging import judge
from rocm_doctor.rules.pages import pages
from rocm_doctor.tables.matrix import load_tables
from rocm_doctor.tables.sets import DATA
from rocm_doctor.wheels.choice.driver_support import driver_supports
from rocm_doctor.wheels.choice.ranking import best_build
from tests.support.machines import HEALTHY, diagnosis_of, gpu, machine

TABLES = load_tables()
TEXT = "\n".join(file.read_text() for file in DATA.iterdir() if file.name.endswith(".toml"))


def test_every_target_that_is_named_has_a_row():
    assert set(re.findall(r'"(gfx[0-9a-f]+)"', TEXT)) <= TABLES.gpus.keys()


def test_a_pci_id_belongs_to_one_target():
    ids = [device for row in TABLES.gpus.values() for device in row.devices]
    assert len(ids) == len(set(ids))


def test_every_fact_cites_a_source_and_every_key_is_defined_and_used():
    cited = {
        name
        for listed in re.findall(r"source = (\[.*?\])(?: \}|\n)", TEXT + "\n")
        for name in msgspec.json.decode(listed)
    }
    keys = {name for name in cited if re.fullmatch(r"[a-z0-9-]+", name)}
    assert keys == msgspec.toml.decode((DATA / "sources/sources.toml").read_bytes()).keys()
    assert "source = []" not in TEXT


@pytest.mark.parametrize("build", list(TABLES.builds()), ids=lambda build: build.torch)
def test_a_wheel_agrees_with_its_index_and_its_companions(build):
    assert local_tag(build.torch).startswith(f"rocm{build.index.rocm}")
    pair = next(row for name, row in TABLES.companions.items() if series(name) == series(build.torch))
    for name in ("torchvision", "torchaudio"):
        if version := getattr(build.wheel, name):
            assert series(version) == series(getattr(pair, name))
            assert local_tag(version).startswith(f"rocm{build.index.rocm}")


def test_releases_that_are_named_exist():
    named = {release for driver in TABLES.drivers.values() for release in driver.supports}
    named |= {series(index.rocm) for index in TABLES.indexes.values()}
    assert {release for release in named if numbers(release) >= (6,)} <= TABLES.rocm.keys()
    hips = {row.hip for row in TABLES.rocm.values()}
    assert {hip for row in TABLES.bitsandbytes.values() for hip in row.libraries} <= hips


def test_overrides_that_work_stay_within_a_generation():
    for row in TABLES.overrides.values():
        assert override_target(row.value) in TABLES.gpus
        assert row.verdict != "works" or {gfx[:-1] for gfx in row.gfx} == {override_target(row.value)[:-1]}


def test_known_issues_name_real_findings_channels_and_ranges():
    for issue in TABLES.known_issues.values():
        assert issue.finding in (None, *pages())
        assert issue.channel in (None, *TABLES.channels)
        assert satisfies("1", issue.versions) is not None


@pytest.mark.parametrize(
    ("module", "rocm", "expected"),
    [
        ("6.16.13", (10, 0), True),
        ("6.12.12", (7, 14), False),
        ("6.12.12", (10, 2), False),  # It already lacks 10.0.
        ("6.16.13", (10, 2), None),  # The table ends at 10.0.
        ("6.12.12", (11, 0), None),
        ("6.16.13", (7, 11), None),  # A preview.
        ("7.2.3.31700000", (10, 0), None),
        ("7.2.3.31700000", (6, 4), False),  # 31.50 dropped it.
    ],
)
def test_driver_support(module, rocm, expected):
    assert driver_supports(diagnosis_of(machine(driver={"version": module})).case, rocm) is expected


NEW_RELEASE = """
date = "2027-03-01"
rocm."11.0" = { hip = "8.0", evidence = "primary", source = ["notes"] }
drivers."32.10" = { supports = ["11.0"], complete_to = "11.0", evidence = "primary", source = ["notes"] }
gpus.gfx1300 = { family = "RDNA4", name = "Next", support = "official", evidence = "primary", source = ["notes"] }
channels."pytorch.org".targets_since."2.19" = ["gfx1300"]

[indexes."pytorch-11.0"]
channel = "pytorch.org"
rocm = "11.0"
url = "https://example.org/rocm11.0"
evidence = "primary"
source = ["notes"]
wheels."2.19.0+rocm11.0" = { python = ["3.12"] }
"""


@pytest.mark.parametrize("saved", [NEW_RELEASE, "\ufeff" + NEW_RELEASE.replace("\n", "\r\n")])
def test_a_new_release_is_a_change_of_data_alone(tmp_path, saved):
    (tmp_path / "next.toml").write_bytes(saved.encode())
    snapshot = machine(gpus=(gpu("gfx1300"),), driver={"version": "7.6.2.32100000"})
    case = Case(snapshot, load_tables(tmp_path), diagnosis_of(HEALTHY).case.goal)
    report = judge(case)
    assert [finding.id for finding in report.problems] == ["gfx-not-in-build", "driver-mismatch"]
    assert (report.tables_date, best_build(case).build.torch) == ("2027-03-01", "2.19.0+rocm11.0")
    assert "gfx1100" in case.tables.gpus


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("date = ", "mine.toml"),
        ("gpus.gfx1100.famly = 'x'", "famly"),
        ("gpus.gfx1100.family = 'x'", "unknown family"),
        ("known_issues.expandable-segments.versions = 'new'", "new"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_tables(tmp_path)
