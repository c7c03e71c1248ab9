"""Remember how the installed packages stood when each was imported, whoever changes them afterwards."""

from __future__ import annotations

import ast
import contextlib
import os
import re
import site
import sys
import time
from importlib import metadata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    # By the name of a module, or of a distribution with RECORD after it: the identity of its first copy on the path.
    Installed = dict[str, tuple[int, int, int]]

HOOK = "_rocm_doctor_hook"
RECORD = ".dist-info"


def _site_folders() -> list[str]:
    """List the folders that installers write to, with a user site that does not exist yet in its future place."""
    folders = [folder for folder in sys.path if folder.rstrip(os.sep).endswith("-packages")]
    if site.ENABLE_USER_SITE and site.getusersitepackages() not in folders:
        venvs = [folder for folder in folders if sys.prefix != sys.base_prefix and folder.startswith(sys.prefix)]
        folders.insert(len(venvs), site.getusersitepackages())
    return folders


def _identity(path: str) -> tuple[int, int, int] | None:
    """A file that is replaced, even by its like, gets another. One that is moved aside and back keeps its own."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _scan(folders: list[str]) -> Installed:
    found: Installed = {}
    for folder in folders:
        with contextlib.suppress(OSError):
            for entry in os.listdir(folder):
                path, name = os.path.join(folder, entry), re.split(r"[-.]", entry)[0]
                if entry.endswith((RECORD, ".egg-info", ".egg-link")):
                    name = name.lower() + RECORD
                    path = os.path.join(path, "METADATA") if entry.endswith(RECORD) else path
                elif entry.isidentifier():
                    path = os.path.join(path, "__init__.py")
                elif not entry.endswith((".py", ".so")):
                    continue
                # A folder without code, such as the bytecode that an uninstall left, hides nothing.
                if name not in found and (identity := _identity(path)):
                    found[name] = identity
    return found


def _dropped_folders(folders: list[str]) -> tuple[str, ...]:
    """List the folders that a start-up hook takes out of PYTHONPATH for a new kernel, each with a final slash."""
    dropped: list[str] = []
    for folder in folders:
        with contextlib.suppress(OSError, SyntaxError, ValueError), open(f"{folder}/{HOOK}/__init__.py", "rb") as file:
            for settings in re.findall(rb"(?m)^SETTINGS\b[^=]*= (.*)", file.read()):
                edits = ast.literal_eval(settings.decode()).get("lists", ())
                dropped += [f"{entry}/" for edit in edits if edit["name"] == "PYTHONPATH" for entry in edit["drop"]]
    return tuple(dropped)


def is_installed(file: str) -> bool:
    return "-packages" + os.sep in file


def attribute_of(module: object, name: str) -> str:
    """Read a text from a module's own dictionary, since a lazy module imports things when asked for an attribute."""
    value = object.__getattribute__(module, "__dict__").get(name) if issubclass(type(module), type(sys)) else None
    return value if isinstance(value, str) else ""


def _kernel_start() -> float:
    with open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def _changed_before_we_looked(name: str, module: object, installed: Installed) -> bool:
    """Judge a module that was imported before the watch began: its file is gone, or newer and of another version."""
    file, package = attribute_of(module, "__file__"), name.partition(".")[0]
    if not is_installed(file) or re.search(r"\.(zip|egg)/", file):
        return False
    if name == package or package not in installed:
        if not os.path.exists(file):
            return True
        version = re.findall(r"\d+", attribute_of(module, "__version__"))[:3]
        if version and name == package and os.stat(file).st_ctime > _kernel_start() - 1:
            with contextlib.suppress(metadata.PackageNotFoundError):
                return re.findall(r"\d+", metadata.version(name) or "")[:3] != version
    return False


class PackageWatch:
    """A watch on the packages, and a finder that finds nothing, to know whether an import or a change came first."""

    def __init__(self) -> None:
        self.folders = _site_folders()
        self._stamps = list(map(_identity, self.folders))
        self.at_first = self.now = _scan(self.folders)
        self._ever = set(self.now)
        self._at_import: dict[str, Installed] = {}
        self._imported: dict[str, str] = {}  # A file of each package that has modules in memory.
        modules = sys.modules.copy().items()
        self._stale_at_first = {
            name.partition(".")[0] for name, module in modules if _changed_before_we_looked(name, module, self.now)
        }
        self.look()

    def start(self) -> None:
        sys.meta_path.insert(0, self)

    def stop(self) -> None:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if path is None and name not in self._imported:
            if self._stamps != list(map(_identity, self.folders)):
                self._scan_again()
            self._at_import[name] = self.now

    def look(self) -> None:
        """Call it after each cell. An import that failed half way counts, for the modules that it left in memory."""
        self._scan_again()
        imported: dict[str, str] = {}
        for name, module in sys.modules.copy().items():
            package = name.partition(".")[0]
            if module is not None and not imported.get(package):
                imported[package] = attribute_of(module, "__file__")
                self._at_import.setdefault(package, self.now)
        self._imported = imported

    def _scan_again(self) -> None:
        self._stamps = list(map(_identity, self.folders))
        if (found := _scan(self.folders)) != self.now:
            self.now = found
            self._ever.update(found)

    def stale(self) -> set[str]:
        """Name the packages in memory that a new Python would import from other files, or not at all."""
        stale = self._stale_at_first & self._imported.keys()
        dropped = _dropped_folders(self.folders) if HOOK in self.now else ()
        for name, file in self._imported.items():
            if any(
                file.startswith((f"{folder}{name}/", f"{folder}{name}.py")) and folder[:-1] in sys.path
                for folder in dropped
            ):
                stale.add(name)
            then = self._at_import[name]
            has_other_record = then.get(name.lower() + RECORD) != self.now.get(name.lower() + RECORD)
            if then.get(name) != self.now.get(name) and (is_installed(file) or (has_other_record and name not in then)):
                stale.add(name)
        return stale - {HOOK}

    def changed_since(self, package: str) -> set[str]:
        """Name the modules and distributions that came, went or were replaced after `package` was imported."""
        then = self._at_import[package] if package in self._imported else self.now
        changed = (name for name in then.keys() | self.now.keys() if then.get(name) != self.now.get(name))
        return {name.partition(".")[0] for name in changed} | (self._stale_at_first if then is self.at_first else set())

    def was_removed(self, name: str) -> bool:
        return name not in self.now and (name in self._ever or name in self._stale_at_first)

    def was_added(self, name: str) -> bool:
        return any(key in self.now and key not in self.at_first for key in (name, name.lower() + RECORD))
