"""The types that the API of 0.1.0 returned and raised can still be imported, and unpickled, by their names of then."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "rocm_doctor.errors": "rocm_doctor.core.errors",
    "rocm_doctor.findings": "rocm_doctor.core.findings",
    "rocm_doctor.logs": "rocm_doctor.diagnosis.logs",
    "rocm_doctor.logs.causes": "rocm_doctor.diagnosis.logs.causes",
    "rocm_doctor.snapshot": "rocm_doctor.core.facts.snapshot",
    "rocm_doctor.tables": "rocm_doctor.core.facts.tables",
}


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


def install() -> None:
    sys.meta_path.insert(0, _Finder())
