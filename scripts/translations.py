"""Bring the catalogues in rocm_doctor/locale/ up to date with the sources, and compile them.

Run it after changing a message, fill in the empty entries of the .po file, and run it again.
"""

import ast
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import msgspec
from babel.messages import mofile, pofile
from babel.messages.catalog import Catalog

from rocm_doctor.cli import COMMANDS, cli
from rocm_doctor.cli.help_page import paragraphs
from rocm_doctor.rules.pages import pages
from rocm_doctor.rules.runs import GATES

ROOT = Path(__file__).resolve().parent.parent
CATALOGUES = sorted((ROOT / "rocm_doctor/locale").glob("*/LC_MESSAGES/*.po"))
PROSE_KEYS = {"title", "why", "repair", "message", "symptom", "advice", "experiment", "description"}


def _prose(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _prose(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _prose(item, key)
    elif isinstance(value, str) and key in PROSE_KEYS:
        yield value


def _marked(tree: ast.AST) -> list[str]:
    """Through the syntax tree, which unlike Babel's scanner also sees the calls inside f-strings."""
    calls = (n for n in ast.walk(tree) if isinstance(n, ast.Call) and getattr(n.func, "id", "") in ("_", "N_"))
    literals = [call.args[0] for call in calls if isinstance(call.args[0], ast.Constant)]
    return [literal.value for literal in sorted(literals, key=lambda literal: (literal.lineno, literal.col_offset))]


def messages() -> list[str]:
    found = [text for page in pages().values() for text in (page.title, page.why, page.repair)]
    for command in (cli, *filter(None, (cli.get_command(click.Context(cli), name) for name in COMMANDS))):
        found += [*paragraphs(command), *(getattr(option, "help", None) or "" for option in command.params)]
    found += [gate.check.__doc__ or "" for gate in GATES]
    for path in sorted(path for folder in ("rocm_doctor", "rules", "recipes") for path in (ROOT / folder).rglob("*")):
        if path.suffix == ".py":
            found += _marked(ast.parse(path.read_bytes()))
        elif path.suffix == ".toml":
            found += _prose(msgspec.toml.decode(path.read_bytes()))
    return [text for text in dict.fromkeys(found) if re.search("[A-Za-z]", text)]


def read(path: Path) -> Catalog:
    with path.open("rb") as file:
        return pofile.read_po(file)


def compiled(catalog: Catalog) -> bytes:
    mofile.write_mo(buffer := io.BytesIO(), catalog)
    return buffer.getvalue()


def main() -> None:
    for path in CATALOGUES:
        catalog = read(path)
        known = {message.id: message.string for message in catalog if message.id}
        for text in known:
            catalog.delete(text)
        for text in messages():
            catalog.add(text, known.get(text) or "").flags.clear()
        with path.open("wb") as file:
            pofile.write_po(file, catalog, width=None)
        path.with_suffix(".mo").write_bytes(compiled(read(path)))
        print(f"{path.relative_to(ROOT)}: {sum(not message.string for message in catalog)} to translate")


if __name__ == "__main__":
    main()
