"""The size and the shapes of the model that a file names: from its folder, the hubs' caches, or the tables."""

import contextlib
import os
import re
from pathlib import Path

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.files.written_job import ModelUse
from rocm_doctor.core.tables import Tables
from rocm_doctor.models.goals import known_model
from rocm_doctor.models.hub_caches import cached_config
from rocm_doctor.models.sizes import known_architecture, read_architecture, size_of, stored_bits


def look_up(use: ModelUse, tables: Tables) -> None:
    """A model that was found in a folder, or as a copy of one in the tables, gets that name."""
    name = os.path.expanduser(use.model)
    folders = (Path(use.place.location.file).parent / name, Path(name))
    if folder := next((folder for folder in folders if os.path.isfile(folder / "config.json")), None):
        use.model = str(folder)
    elif not known_model(name, tables):
        folder = cached_config(name)
    if folder:
        with contextlib.suppress(InputError):
            use.size, use.bits = size_of(folder), stored_bits(folder) or use.bits
            use.architecture = read_architecture(folder)
        return
    # Mirrors, and the folders that tutorials download into, keep the last part of the id.
    last = re.sub(r"(-unsloth)?-bnb-4bit$", "", Path(name).name.lower())
    ids = (each for real, row in tables.models.items() for each in (real, *row.aliases))
    if same := next((each for each in ids if each.lower().rpartition("/")[2] == last), None):
        use.size = known_model(same, tables)
        use.architecture = known_architecture(use.size) if use.size else None
        use.bits = 4 if name.lower().endswith("4bit") else use.bits
        use.model = same
