"""Write a file of the user's, inside the environment or not. What was there is kept."""

from dataclasses import dataclass, replace
from pathlib import Path

from rocm_doctor.changes.action import Moves, read_text, staged_texts
from rocm_doctor.core.i18n import _
from rocm_doctor.environment.environment import Environment


@dataclass(frozen=True)
class WriteFile:
    path: Path
    text: str

    def stage(self, environment: Environment, stage: Path) -> Moves:
        texts = {} if self.path.is_file() and read_text(self.path) == self.text else {self.path: self.text}
        return replace(staged_texts(texts, stage), outside=[self.path])

    def failure(self, environment: Environment) -> str | None:
        if read_text(self.path) != self.text:
            return _("{path} does not hold what was written to it.").format(path=self.path)
        return None
