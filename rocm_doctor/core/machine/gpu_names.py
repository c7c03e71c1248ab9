"""From what a user calls a GPU to its gfx target."""

import re
from collections.abc import Iterator, Sequence

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.snapshot import Gpu
from rocm_doctor.core.tables import Tables
from rocm_doctor.core.text import GIB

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


def _declared(name: str, tables: Tables) -> Iterator[Gpu]:
    sized = re.fullmatch(r"(.*):\s*([0-9]{1,4})\s*(?:gi?b?)?", name.lower())
    name = sized[1] if sized else name
    for gfx in _TARGET.findall(name.lower()) or [_named(name, tables)]:
        products = tables.gpus[gfx].memory_gib.items() if gfx in tables.gpus else ()
        gib = int(sized[2]) if sized else next((gib for known, gib in products if _words(known) == _words(name)), 0)
        yield Gpu(gfx=gfx, pool_bytes=gib * GIB or None)


def declared_gpus(given: Sequence[str], tables: Tables) -> tuple[Gpu, ...]:
    """A target need not be in the tables. A product must be. Either may end in its memory, as gfx1100:24 does."""
    # A report's label, such as "Instinct MI50/MI60, Radeon VII (gfx906)", is one GPU despite its comma.
    names = (name for text in given for name in ([text] if text.rstrip().endswith(")") else re.split(r"[,;]", text)))
    return tuple(gpu for name in names for gpu in _declared(name.strip(), tables))
