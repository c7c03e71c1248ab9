"""The facts on which known faults depend, read from machines made of folders."""

import pytest

from rocm_doctor.core.machine.snapshot import Live, ToolGpu, Trial
from rocm_doctor.core.models.architecture import architecture_of
from rocm_doctor.environment.host import Host
from rocm_doctor.probes import take_snapshot
from rocm_doctor.probes.live import with_live_probes
from rocm_doctor.probes.trial_runs import TrialRunner
from rocm_doctor.tables.matrix import load_tables
from tests.support.kernels import NARROW
from tests.support.machines import HEALTHY
from tests.support.trees import DESKTOP, NODES, SITE, FolderHost, library, snapshot_of, write

CARD = "sys/bus/pci/devices/0000:03:00.0"
PLAIN_BOOT = {"proc/cmdline": "BOOT_IMAGE=/vmlinuz ro quiet\n"}


@pytest.mark.parametrize(
    ("files", "translates"),
    [
        ({}, None),
        (PLAIN_BOOT, True),
        ({"proc/cmdline": "ro iommu=pt\n"}, False),
        ({"proc/cmdline": "ro amd_iommu=off\n"}, False),
        (PLAIN_BOOT | {f"{CARD}/iommu_group/type": "identity\n"}, False),
        ({"proc/cmdline": "ro iommu=pt\n", f"{CARD}/iommu_group/type": "DMA-FQ\n"}, True),
    ],
)
def test_the_mode_of_the_iommu(tmp_path, files, translates):
    assert snapshot_of(tmp_path, files).driver.iommu_translates is translates


def test_a_guest_without_an_iommu_needs_no_option(tmp_path):
    (tmp_path / "sys/class/iommu").mkdir(parents=True)
    assert snapshot_of(tmp_path, PLAIN_BOOT).driver.iommu_translates is False


@pytest.mark.parametrize(
    ("text", "atomics"), [("flags 1\n", True), ("flags 3\n", True), ("flags 13\n", False), ("", None)]
)
def test_pcie_atomics(tmp_path, text, atomics):
    assert snapshot_of(tmp_path, {f"{NODES}/1/io_links/0/properties": text}).gpus[0].pcie_atomics is atomics


@pytest.mark.parametrize(("text", "version"), [("0x00000083\n", 0x83), ("0x00000000\n", None), ("0x", None)])
def test_firmware(tmp_path, text, version):
    files = {f"{CARD}/fw_version/{block}_fw_version": text for block in ("mec", "mes")}
    (gpu,) = snapshot_of(tmp_path, files).gpus
    assert (gpu.mec_firmware, gpu.mes_firmware) == (version, version)


def test_the_attention_images_and_the_profiler_of_a_torch(tmp_path):
    lib = f"{SITE}/torch/lib"
    assert not snapshot_of(tmp_path, {f"{lib}/librocprofiler-register.so": ""}).torch.bundles_profiler
    files = {f"{lib}/librocprofiler-sdk.so": "", f"{lib}/aotriton.images/amd-gfx110x/__signature__": ""}
    torch = snapshot_of(tmp_path, files).torch
    assert (torch.bundles_profiler, torch.attention_images) == (True, ("gfx110x",))


def test_the_folder_that_rocblas_is_sent_to(tmp_path):
    folder = "opt/rocm-6.4.3/lib/rocblas/library"
    files = {"opt/rocm-6.4.3/.info/version": "6.4.3-128", f"{folder}/TensileLibrary_lazy_gfx906.dat": ""}
    rocm = snapshot_of(tmp_path, files, env={"ROCBLAS_TENSILE_LIBPATH": f"/{folder}"}).rocm
    assert (rocm.blas_folder.version, rocm.blas_folder_targets) == ("6.4.3", ("gfx906",))


@pytest.mark.parametrize(
    ("files", "missing"),
    [
        ({"usr/lib64/libc.so.6": ""}, ("libatomic.so.1",)),
        ({"usr/lib64/libc.so.6": "", "usr/lib64/libatomic.so.1": ""}, ()),
        ({"usr/lib64/libc.so.6": "", "opt/venv/lib/libatomic.so.1": ""}, ()),
        ({"nix/store/glibc/lib/libc.so.6": ""}, ()),
    ],
)
def test_a_system_library_is_missing_only_if_it_is_needed_and_nowhere(tmp_path, files, missing):
    write(tmp_path, DESKTOP | files | {f"{SITE}/_rocm_sdk_core/lib/libamdhip64.so.7": ""})
    (tmp_path / SITE / "torch/lib/libamdhip64.so").unlink()
    library(tmp_path / SITE / "torch/lib/libtorch_cpu.so", needs=[library(tmp_path / "build/libatomic.so.1")])
    assert take_snapshot(FolderHost(tmp_path), "/opt/venv").torch.missing_system_libraries == missing


@pytest.mark.parametrize(
    ("names", "added"),
    [
        (["no-product-into-fp32", "stalling-copies"], {"loss-trl", "weight-loading"}),
        (["wide-heads-on-gfx11", "thin-products-on-rdna4", "iommu-without-passthrough"], set()),
    ],
)
def test_check_adds_the_trials_that_decide_a_known_issue(monkeypatch, names, added):
    def answer(_runner, requests, **_options):
        trials = tuple(Trial(id=r.id, kind=r.kind, subject=r.subject, device=r.device) for r in requests)
        return Live(devices=(ToolGpu(gfx="gfx1100"),), trials=trials)

    def tried(doubts):
        return set(with_live_probes(Host({}), HEALTHY, architecture_of(NARROW), doubts, "fp16").live.trials)

    monkeypatch.setattr(TrialRunner, "run", answer)
    extra = tried([load_tables().known_issues[name] for name in names]) - tried([])
    assert {(trial.id, trial.subject, trial.device) for trial in extra} == {(name, "fp16", "cuda:0") for name in added}
