"""Read files and folders into one WrittenJob. Nothing in them is run."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.files.kinds import in_reading_order, kind_of
from rocm_doctor.core.files.written_job import Setup, WrittenJob
from rocm_doctor.core.i18n import _
from rocm_doctor.core.tables import Tables
from rocm_doctor.files.excerpt import Excerpt, Malformed, Unit
from rocm_doctor.files.formats.configurations import read_documents
from rocm_doctor.files.formats.dockerfiles import read_dockerfile
from rocm_doctor.files.formats.guides import guide_blocks, read_markdown
from rocm_doctor.files.formats.lock_files import read_lock
from rocm_doctor.files.formats.notebook_source import read_notebook
from rocm_doctor.files.formats.pyprojects import read_pyproject
from rocm_doctor.files.formats.python_source import read_python
from rocm_doctor.files.formats.requirement_lists import read_requirements
from rocm_doctor.files.formats.shell_source import read_shell
from rocm_doctor.files.model_lookup import look_up
from rocm_doctor.files.pages.blocks import is_page
from rocm_doctor.files.project_files import project_files
from rocm_doctor.files.saved_files import SavedFiles
from rocm_doctor.files.scope import Scope, Shared

READERS: dict[str, Callable[[Scope, Excerpt], None]] = {
    "dockerfile": read_dockerfile, "lock": read_lock, "markdown": read_markdown,
    "notebook": read_notebook, "pyproject": read_pyproject, "python": read_python, "requirements": read_requirements,
    "shell": read_shell, "json": partial(read_documents, "json"), "yaml": partial(read_documents, "yaml"),
}  # fmt: skip
_ACT_ON_THIS_ENVIRONMENT = ("python", "notebook", "shell", "requirements")


def read_job(
    paths: Sequence[Path], tables: Tables, files: SavedFiles | None = None, *, here: bool = True
) -> WrittenJob:
    """A file that was named must be readable. One that was found in a folder is only reported."""
    shared = Shared(WrittenJob(here=here), files or SavedFiles(), READERS)
    job, roots = shared.job, dict[Path, Path | None]()
    for path in paths:
        roots |= dict.fromkeys(_members(path, job), path) if path.is_dir() else {path: None}
    for path in in_reading_order(list(roots)):
        try:
            if shared.files.name(path) not in shared.readings:
                _read_file(shared, path, roots[path])
        except InputError as error:
            if not roots[path]:
                raise
            if isinstance(error, Malformed):
                job.unread.append((error.reason, error.place))
            else:
                job.passed_over.append((str(path), str(error)))
    job.files = list(shared.readings)
    for use in job.uses:
        look_up(use, tables)
    return job


def _members(folder: Path, job: WrittenJob) -> list[Path]:
    members, others = project_files(folder)
    if not members:
        raise InputError(_("{path} holds no file of a kind that can be checked.").format(path=folder))
    job.passed_over += [
        (str(path), _("it is for other hardware, and the project has files for AMD's")) for path in others
    ]
    return members


def _read_file(shared: Shared, path: Path, root: Path | None) -> None:
    if not (kind := kind_of(path.name)):
        message = _(
            "{path} is not a .py, .ipynb, .sh, .md, .yaml, .json or requirements .txt file, nor a Dockerfile,"
            " a pyproject.toml or a lock file."
        )
        raise InputError(message.format(path=path))
    text = Unit(shared.files.name(path), None, shared.files.text(path)).excerpt()
    kind = "markdown" if is_page(kind, text) else kind
    if not root and not (guide_blocks(text) if kind == "markdown" else text.text.strip()):
        shared.job.passed_over.append((text.unit.file, _("it was not read: no code was found in it")))
    setup = Setup(text.unit.file, "machine" if shared.job.here else "rocm", kind not in _ACT_ON_THIS_ENVIRONMENT)
    shared.job.setups.append(setup)
    scope = Scope(shared, setup, [path.parent, *([root] if root else [])])
    READERS[kind](scope, scope.open(path))
    for name, written in list(scope.named.items()):
        if isinstance(written, Excerpt) and name in scope.named:  # No command has used it.
            scope.follow(name, written.place(0))
