"""A job with the edits that were made so far. They are only in memory."""

import os
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from rocm_doctor.core.files.written_job import GivenMirrors, WrittenJob
from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.redaction import command_without_secrets, hide_secrets
from rocm_doctor.core.tables import Tables
from rocm_doctor.files.correcting import correct, diff_of
from rocm_doctor.files.reader import read_job
from rocm_doctor.files.saved_files import SavedText
from rocm_doctor.files.setting_edits import COMMAND, start_of


@dataclass(frozen=True)
class Draft:
    words: tuple[str, ...]
    contents: Mapping[str, bytes] = field(default_factory=dict)  # Of the edited files, by absolute path.
    needs: Mapping[Path, bytes] = field(default_factory=dict)  # New files that an edit names, from that file's folder.

    def read(self, tables: Tables) -> WrittenJob:
        start, files = start_of(self.words, os.getcwd(), self.contents)
        return read_job([start], tables, files)

    def corrected(
        self, case: Case, chosen: Callable[[Finding], bool], mirrors: GivenMirrors | None = None
    ) -> tuple["Draft", tuple[Finding, ...]]:
        """Make the corrections that reading finds. Give the new draft, and the findings that were corrected."""
        start, files = start_of(self.words, os.getcwd(), self.contents)
        correction = correct([start], case, chosen, (), here=True, mirrors=mirrors, files=files)
        draft = self
        for name, saved in correction.after.items():
            if name.endswith(COMMAND):
                draft = replace(draft, words=tuple(shlex.split(saved.text)))
            else:
                draft = replace(draft, contents={**draft.contents, os.path.abspath(name): saved.encoded()})
            beside = {Path(name).parent / path: data for path, data in correction.beside[name].items()}
            draft = replace(draft, needs={**draft.needs, **beside})
        return draft, correction.made

    def diff_from(self, earlier: "Draft", context: int = 0) -> tuple[str, ...]:
        """Give the lines of a unified diff, without secrets. The command counts as one more file."""
        paths = [path for path, content in self.contents.items() if content != earlier.contents.get(path)]
        return tuple(map(hide_secrets, diff_of(earlier._texts(paths), self._texts(paths), context)))

    def _texts(self, paths: Iterable[str]) -> dict[str, SavedText]:
        _start, files = start_of(self.words, os.getcwd(), self.contents)
        texts = {_("the command"): SavedText(command_without_secrets(self.words)[0], "utf-8", b"")}
        for path in map(Path, map(short_path, paths)):
            files.text(path)
            texts[str(path)] = files.texts[files.name(path)]
        return texts


def short_path(path: str) -> str:
    """Name a file from the working folder, if it lies within that."""
    return path.removeprefix(os.getcwd().rstrip("/") + "/")


def changed_lines(diff: Iterable[str], sign: str) -> list[str]:
    """List the lines that a diff adds (+) or removes (-), without that sign."""
    return [line[1:] for line in diff if line.startswith(sign) and not line.startswith(sign * 3 + " ")]
