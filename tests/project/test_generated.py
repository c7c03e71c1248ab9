"""What is generated, translated or linked has to agree with its source."""

import re
import string

import click
import pytest

from rocm_doctor.cli import COMMANDS, cli
from rocm_doctor.reports.documents import to_json
from scripts import reference, translations
from tests.support.command import doctor, document
from tests.support.machines import machine

ROOT = translations.ROOT


def test_the_reference_pages_are_current():
    stale = [path.name for path, text in reference.documents().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run scripts/reference.py"


def fields(text):
    return sorted({(name, spec, kind or "") for _text, name, spec, kind in string.Formatter().parse(text) if name})


@pytest.mark.parametrize("path", translations.CATALOGUES, ids=lambda path: path.parts[-3])
def test_every_message_is_translated_with_its_placeholders_and_compiled(path):
    catalog = translations.read(path)
    translated = {message.id: message.string for message in catalog if message.id and message.string}
    assert set(translations.messages()) == translated.keys(), "run scripts/translations.py"
    assert [text for text, translation in translated.items() if fields(text) != fields(translation)] == []
    assert path.with_suffix(".mo").read_bytes() == translations.compiled(catalog)


@pytest.mark.parametrize(
    ("words", "env", "chinese"),
    [
        (["--lang", "zh"], {}, True),
        ([], {"LANGUAGE": "", "LC_ALL": "zh_CN.UTF-8"}, True),
        (["--lang", "en"], {"LANGUAGE": "zh_CN"}, False),
    ],
)
def test_the_language_changes_messages_and_never_ids(tmp_path, words, env, chinese):
    (tmp_path / "s.json").write_text(to_json(machine(torch=None)))
    (finding,) = document("check", "--from", tmp_path / "s.json", *words, env=env)["findings"]
    assert (finding["id"], finding["severity"]) == ("torch-missing", "error")
    assert finding["message"].isascii() != chinese


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example(name):
    command = cli.get_command(click.Context(cli), name)
    assert re.search(rf"Example:[^$]*(\$\()?rocm-doctor {name}", command.get_help(click.Context(command)))


def test_the_shell_can_complete_a_command():
    assert "_ROCM_DOCTOR_COMPLETE" in doctor("completion", "zsh").stdout
    asked = {"_ROCM_DOCTOR_COMPLETE": "bash_complete", "COMP_WORDS": "rocm-doctor sm", "COMP_CWORD": "1"}
    assert doctor(env=asked).stdout.split() == ["plain,smoke"]


def test_links_between_the_docs_lead_somewhere():
    for page in [*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
