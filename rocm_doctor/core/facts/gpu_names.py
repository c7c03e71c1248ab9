"""From what a user calls a GPU to its gfx target."""

import re
from collections.abc import Sequence

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.facts.tables import Tables
from rocm_doctor.core.i18n import _

_TARGET = re.compile(r"\bgfx[0-9]{1,3}[0-9a-f]{2}\b")
_FILLERS = {"amd", "radeon", "instinct", "rx", "pro", "ai", "graphics", "tm", "oam", "vf"}


def _words(name: str) -> set[str]:
    spaced = re.sub(r"\brx(?=\d)|(?<=\d)(?=(xtx?|gre)\b)", " ", name.lower())
    return set(re.findall(r"[a-z0-9]+", spaced)) - _FILLERS


def _named(name: str, tables: Tables) -> str:
    words = _words(name)
    rows = tables.gpus.items()
    fitting = [gfx for gfx, row in rows if words and words <= _words(" ".join([row.name, *row.devices.values()]))]
    if len(fitting) == 1:
        return fitting[0]
    message = _("--gpu takes a target such as gfx942, or a product such as MI300X or RX 7900 XTX, not {name!r}.")
    several = _("That could be any of: {targets}").format(targets=", ".join(fitting)) if fitting else ""
    raise InputError(f"{message.format(name=name)} {several}".strip())


def gpu_targets(given: Sequence[str], tables: Tables) -> tuple[str, ...]:
    """A target need not be in the tables. A product must be."""
    targets = []
    for text in given:
        # A report's label, such as "Instinct MI50/MI60, Radeon VII (gfx906)", is one GPU despite its comma.
        for name in [text] if text.rstrip().endswith(")") else re.split(r"[,;]", text):
            targets += _TARGET.findall(name.lower()) or [_named(name.strip(), tables)]
    return tuple(targets)
