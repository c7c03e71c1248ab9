"""YAML and JSON files, told apart by their keys: a trainer's or a launcher's configuration, Compose, or conda."""

import re

from rocm_doctor.core.files.places import Syntax
from rocm_doctor.core.files.written_job import Need
from rocm_doctor.core.i18n import _
from rocm_doctor.files.excerpt import Excerpt
from rocm_doctor.files.formats.compose_files import read_compose
from rocm_doctor.files.formats.conda_files import read_conda_file
from rocm_doctor.files.formats.yaml_nodes import YamlNode, parse_nodes
from rocm_doctor.files.model_uses import model_use, settings_of
from rocm_doctor.files.scope import Scope
from rocm_doctor.tables.tutorials import frameworks


def read_documents(syntax: Syntax, scope: Scope, excerpt: Excerpt) -> None:
    documents, is_regular = parse_nodes(excerpt, syntax)
    scope.job.irregular += [excerpt.place(0)] * (not is_regular)
    if not sum(_read_document(scope, root) for root in documents) and not scope.depth:
        scope.job.passed_over.append((excerpt.unit.file, _("it is no configuration of a kind that is known")))


def _read_document(scope: Scope, root: YamlNode) -> bool:
    keys = root.entries.keys()
    if services := root.get("services"):
        read_compose(scope, services)
    elif root.listed("dependencies") and all(item.text or item.get("pip") for item in root.listed("dependencies")):
        read_conda_file(scope, root)
    elif name := next(
        (n for n, row in frameworks().items() if row.marks and all(keys & set(m) for m in row.marks)), None
    ):
        _read_settings(scope, name, root)
    else:
        return False
    return True


def _read_settings(scope: Scope, framework: str, root: YamlNode) -> None:
    job, row = scope.job, frameworks()[framework]
    own = [(name, node.value, node.place) for name, node in root.entries.items()]
    overrides = [(s.name, s.value, s.place) for s in scope.arguments.values() if s.name in root.entries or row.keys]
    settings = settings_of(framework, [*own, *overrides])
    job.settings += settings
    job.strings += [(setting.value, setting.place) for setting in settings if isinstance(setting.value, str)]
    references = re.findall(r"\$\{\.?(\w+)\}", " ".join(node.text for node in root.entries.values()))  # OmegaConf's.
    job.read_back |= {(root.excerpt.unit.file, name) for name in references}
    if nested := root.get("gradient_checkpointing_kwargs"):
        job.settings += settings_of(framework, ((n, node.value, node.place) for n, node in nested.entries.items()))
    if row.package:
        mark = next(root.entries[key] for key in row.marks[0] if key in root.entries)
        job.needs.append(Need(row.package, mark.place, "info" if row.keys else "warning"))
    if use := model_use(framework, settings):
        job.uses.append(use)
