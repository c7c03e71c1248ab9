"""The direction of imports, as docs/architecture.md draws it."""

import ast
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# A part may import its own modules and those of earlier parts.
ORDER = [
    "errors", "i18n", "text", "versions", "family", "redaction", "recipes", "process", "findings", "snapshot",
    "snapshot_file", "tables", "checkpoint", "goal", "recipe", "devices", "case",
    "environment", "changes", "probes", "rules",
    "pages", "layers", "engine", "matrix", "healing", "reports", "tutorials", "diagnosis", "comparison", "logs",
    "installer", "repair", "pinning", "smoke", "workflows", "api", "tui", "cli", "notebook", "__init__", "__main__",
]  # fmt: skip
TOUCH_THE_MACHINE = {"os", "pathlib", "subprocess", "shutil", "socket", "time", "psutil", "urllib", "datetime"}


def imports():
    """The file, its part, and each module that it imports, lazily or not."""
    for folder in ("rocm_doctor", "rules", "recipes"):
        for path in (ROOT / folder).rglob("*.py"):
            file = path.relative_to(ROOT)
            part = file.parts[1].removesuffix(".py") if folder == "rocm_doctor" else folder
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from ((str(file), part, alias.name) for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield from ((str(file), part, f"{node.module}.{alias.name}") for alias in node.names)


IMPORTS = list(imports())


def importing(*packages):
    return {part for _file, part, module in IMPORTS if module.split(".")[0] in packages}


def test_imports_point_one_way():
    own = [(file, part, module.split(".")[1]) for file, part, module in IMPORTS if module.startswith("rocm_doctor.")]
    assert [
        (f, other) for f, part, other in own if other != "__version__" and ORDER.index(other) > ORDER.index(part)
    ] == []


def test_each_library_stays_where_it_belongs():
    assert importing("textual", "rich") == {"tui"}
    assert importing("click") == {"cli"}
    assert importing("uv") == {"installer"}
    assert importing("rules", "recipes") == set()


def test_rules_cannot_reach_the_machine():
    used = {module for _file, part, module in IMPORTS if part == "rules"}
    assert {module for module in used if module.split(".")[0] in TOUCH_THE_MACHINE} == set()
    assert {module for module in used if module.split(".")[1:2] in (["environment"], ["probes"], ["process"])} == set()


def test_torch_is_imported_only_by_code_that_runs_in_the_examined_interpreter():
    def is_child(file):
        return file.startswith(("recipes/trainer/", "rocm_doctor/probes/child/", "rocm_doctor/environment/child/"))

    assert all(is_child(file) for file, _part, module in IMPORTS if module.split(".")[0] in ("torch", "transformers"))
    assert not [file for file, _part, module in IMPORTS if is_child(file) and module.startswith("rocm_doctor")]
    describing = {module.split(".")[0] for file, _part, module in IMPORTS if file.endswith("describe_interpreter.py")}
    assert describing <= sys.stdlib_module_names
