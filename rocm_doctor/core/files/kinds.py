"""Tell the format of a file by its name."""

import re
from pathlib import Path

# In the order of reading: a file that runs or installs another comes first, and says how that one is used.
_KINDS = {
    "dockerfile": r"(docker|container)file([._-](?!(md|py|sh|ya?ml|txt|dockerignore)$).*)?"
    r"|.*[._-](docker|container)file",
    "shell": r".*\.(sh|bash|slurm|sbatch)",
    "notebook": r".*\.ipynb",
    "yaml": r".*\.ya?ml",
    "markdown": r".*\.(md|mdx|markdown)",
    "lock": r"(uv|poetry|pdm)\.lock|pylock(\..+)?\.toml",
    "pyproject": r".*pyproject.*\.toml",
    "requirements": r".*\.(txt|in)",
    "python": r".*\.py",
    "json": r".*\.json",
}


def kind_of(name: str) -> str | None:
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, Path(name).name.lower())), None)


def in_reading_order(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: [*_KINDS, None].index(kind_of(path.name)))
