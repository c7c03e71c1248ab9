"""What a diagnosis says of the installed torch family."""

from rocm_doctor.core.findings import Report
from rocm_doctor.core.machine.torch_family import in_family
from rocm_doctor.machine.diagnosis import Diagnosis


def torch_is_wrong(report: Report) -> bool:
    replaced = any(finding.fix.replaces_torch for finding in report.errors if finding.fix)
    return replaced or any(finding.id == "gfx-not-in-build" for finding in report.errors)


def sound_family(diagnosis: Diagnosis) -> dict[str, str]:
    """Return the versions of the installed torch family, less a companion that does not match."""
    faults = {finding.id for finding in diagnosis.report.findings}
    packages = diagnosis.case.packages
    return {name: packages[name].version for name in packages if in_family(name) and f"{name}-mismatch" not in faults}


def torch_works(diagnosis: Diagnosis) -> bool:
    torch = diagnosis.case.snapshot.torch
    is_rocm = torch is not None and torch.backend == "rocm" and "torch" in diagnosis.case.packages
    return is_rocm and not torch_is_wrong(diagnosis.report)
