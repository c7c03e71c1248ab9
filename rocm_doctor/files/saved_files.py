"""Users' files as text, and back to the same bytes. A correction is read from here before it is ever written."""

import codecs
import contextlib
import io
import os
import re
import tokenize
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rocm_doctor.core.encodings import likely_encodings
from rocm_doctor.core.errors import InputError, cannot_read, refuse_past
from rocm_doctor.core.files.kinds import kind_of
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import MIB
from rocm_doctor.files.ipynb import MOST_NOTEBOOK_BYTES

MOST_CODE_BYTES = 2 * MIB
_LIMITS = {"notebook": MOST_NOTEBOOK_BYTES, "lock": 8 * MIB, "yaml": MIB // 4, "json": MIB // 4}
_IMPORT = re.compile(r"(?m)^[ \t]*(?:from|import) (.*)")


class SavedText(NamedTuple):
    text: str
    encoding: str
    data: bytes  # As it was read.

    def encoded(self) -> bytes:
        if self.data.startswith(codecs.BOM_UTF16_BE):  # The codec would write this machine's byte order.
            return codecs.BOM_UTF16_BE + self.text.encode("utf-16-be")
        return self.text.encode(self.encoding, "surrogateescape")


@dataclass
class SavedFiles:
    texts: dict[str, SavedText] = field(default_factory=dict)
    held: dict[str, bytes] = field(default_factory=dict)  # Read in place of the files at these real paths.
    _names: dict[str, str] = field(default_factory=dict)
    _importers: dict[Path, dict[str, list[str]]] = field(default_factory=dict)  # By folder, then by module.

    def name(self, path: Path) -> str:
        """Return the one name of a file, however it is reached."""
        return self._names.setdefault(
            os.path.realpath(path), os.path.normpath(path) if ".." in path.parts else str(path)
        )

    def text(self, path: Path) -> str:
        if (name := self.name(path)) not in self.texts:
            self.texts[name] = load_text(path, self.held.get(os.path.realpath(path)))
        return self.texts[name].text

    def importers(self, script: Path) -> list[str]:
        """List the texts of the modules beside a script that import it, and so may read its constants."""
        if (by_module := self._importers.get(script.parent)) is None:
            by_module = self._importers[script.parent] = defaultdict(list)
            for path in filter(os.path.isfile, script.parent.glob("*.py")):
                with contextlib.suppress(InputError):
                    text = load_text(path).text
                    for module in set(re.findall(r"\w+", " ".join(_IMPORT.findall(text)))) - {path.stem}:
                        by_module[module].append(text)
        return by_module[script.stem] if script.suffix == ".py" else []


def _declared_encoding(source: bytes) -> str | None:
    """Give the encoding that Python source or a requirements file names at its top, unless that is UTF-8."""
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(source).readline)[0]
        "".encode(encoding)  # A codec such as hex is not one of text.
    except (SyntaxError, LookupError):
        return None
    return None if encoding == "utf-8" else encoding


def load_text(path: Path, data: bytes | None = None) -> SavedText:
    kind = kind_of(path.name)
    limit = _LIMITS.get(kind or "", MOST_CODE_BYTES)
    try:
        if data is None:
            refuse_past(limit, path.stat().st_size, path)
            with path.open("rb") as file:
                data = file.read(limit + 1)
        refuse_past(limit, len(data), path)
        declared = _declared_encoding(data) if kind in ("python", "requirements") else None
        encoding = declared or likely_encodings(data[:MOST_CODE_BYTES])[0]
        text = data.decode(encoding, "surrogateescape")
    except (OSError, UnicodeError) as error:
        raise cannot_read(path, error) from error
    if "\0" in text:
        raise InputError(_("{path} is not UTF-8 text. Save it as UTF-8.").format(path=path))
    return SavedText(text, encoding, data)
