import msgspec

from rocm_doctor.core.machine.snapshot import Trial
from rocm_doctor.machine.judging import judge
from rocm_doctor.rules import files, runs
from rocm_doctor.rules.base import Rule, Skip, found
from rocm_doctor.rules.machine import RULES
from rocm_doctor.rules.pages import pages
from rocm_doctor.tables.sets import DATA
from tests.support.machines import HEALTHY, diagnosis_of, live, machine

CASE = diagnosis_of(HEALTHY).case


def giving(name, severity=None, after=()):
    return Rule(name, "torch", after, lambda _case: [found(severity, name)] if severity else [])


def raising(name, error):
    def check(_case):
        raise error

    return Rule(name, "torch", (), check)


def outcome(*rules, ignore=()):
    report = judge(CASE, ignore, rules)
    return [f.id for f in report.findings], list(report.passed), {s.id: s.reason for s in report.skipped}


def test_an_error_hides_the_rules_that_depend_on_it_whatever_their_order():
    assert outcome(giving("effect", "error", ("cause",)), giving("cause", "error")) == (
        ["cause"],
        [],
        {"effect": "cause comes first"},
    )


def test_a_warning_hides_nothing_and_errors_are_listed_first():
    assert outcome(giving("cause", "warning"), giving("effect", "error", ("cause",)))[0] == ["effect", "cause"]


def test_missing_evidence_is_neither_a_pass_nor_a_finding():
    assert outcome(raising("unsure", Skip("no file"))) == ([], [], {"unsure": "no file"})


def test_a_rule_that_raises_is_reported_and_the_others_run():
    assert outcome(raising("buggy", KeyError("x")), giving("fine")) == (["rule-failed"], ["fine"], {})


def test_an_ignored_error_still_hides_its_effects():
    findings, _passed, skipped = outcome(giving("a", "error"), giving("b", "error", ("a",)), ignore=["a"])
    assert (findings, list(skipped)) == ([], ["a", "b"])


def test_rules_have_unique_ids_known_prerequisites_and_pages():
    ids = [rule.id for rule in RULES]
    assert len(ids) == len(set(ids))
    assert {name for rule in RULES for name in rule.after} <= set(ids)
    described = [name for file in (DATA / "pages").iterdir() for name in msgspec.toml.decode(file.read_bytes())]
    others = (*files.RULES, *runs.TRIAL_RULES, *runs.ROW_RULES, *runs.USE_RULES, *runs.JOB_RULES)
    described += [rule.id for rule in others if rule.check.__doc__]
    assert {rule.id for rule in others} <= pages().keys()
    assert len(pages()) == len(ids) + len(described), "an id has two pages"
    for page in pages().values():
        assert page.title and page.why and page.repair and page.source, page.id


def test_a_layer_whose_import_failed_gets_no_tick_though_its_rule_was_hidden():
    failed = live(Trial(kind="import", subject="peft", result="raised"))
    case = diagnosis_of(machine(torch={"backend": "cpu", "hip": None}, live=failed)).case
    layers = judge(case, ignore=["torch-cpu-build"]).layers
    assert [layer.status for layer in layers if layer.id == "libraries"] == ["skipped"]


def test_the_same_fault_is_known_by_its_subject_and_not_its_wording():
    def missing(*names):
        report = diagnosis_of(machine(without=names)).report
        return next(finding for finding in report.findings if finding.id == "package-missing")

    assert missing("peft", "trl").subject == ("peft", "trl")
    assert missing("peft").is_same_fault(missing("peft", "trl")) and not missing("peft").is_same_fault(missing("trl"))
