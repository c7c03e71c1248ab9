"""environment.yml: conda's packages, then pip's, into an empty environment."""

from functools import partial

from rocm_doctor.core.files.written_job import InstallCommand, Requested, Switch
from rocm_doctor.environment.requirements_files import parse_requirements
from rocm_doctor.files.formats.install_lines import conda_requirement, pip_requirement
from rocm_doctor.files.formats.merged_edits import merged_edits
from rocm_doctor.files.formats.requirement_lists import include_requirements
from rocm_doctor.files.formats.yaml_nodes import YamlNode
from rocm_doctor.files.scope import Scope
from rocm_doctor.projects.conda_file import merge_conda_file


def read_conda_file(scope: Scope, root: YamlNode) -> None:
    items = root.listed("dependencies")
    pip_items = [line for item in items for line in item.listed("pip")]
    rewrite = partial(merged_edits, merge_conda_file, root.excerpt)
    conda = InstallCommand(items[0].place, tool="conda", rewrite=rewrite)
    conda.options = [Switch("--channel", item.text, item.place) for item in root.listed("channels")]
    conda.wanted = [Requested(wanted, item.place) for item in items if (wanted := conda_requirement(item.text))]
    pip = InstallCommand((pip_items or items)[0].place, rewrite=rewrite)
    for item in pip_items:
        if item.text.startswith("-"):
            pip.options += [
                Switch(name, value, item.place) for _line, name, value in parse_requirements(item.text).options
            ]
            pip.opaque |= item.text.startswith(("-e", "--editable"))
        elif wanted := pip_requirement(item.text.partition(" --")[0]):
            pip.wanted.append(Requested(wanted, item.place))
        else:
            pip.opaque = True
    include_requirements(scope, pip, pip.values("--requirement"))
    scope.apart().enter("empty", described=True).commands += [conda, pip]
