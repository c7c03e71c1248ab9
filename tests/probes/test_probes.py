import os
import shutil
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rocm_doctor.environment.host import Host
from rocm_doctor.environment.target import find_target
from rocm_doctor.probes import take_snapshot
from rocm_doctor.probes.torch_build import parse_version_file
from rocm_doctor.reports.documents import to_json
from tests.support.machines import diagnosis_of
from tests.support.trees import DESKTOP, NODES, SITE, FolderHost, card, distribution, library, snapshot_of, write


def problems(snapshot):
    return [finding.id for finding in diagnosis_of(snapshot).report.findings if finding.severity != "info"]


def test_a_healthy_desktop_is_read_whole(tmp_path):
    snapshot = snapshot_of(tmp_path)
    (gpu,) = snapshot.gpus
    assert (gpu.gfx, gpu.pci_id, gpu.address, gpu.pool_bytes) == ("gfx1100", "744c", "0000:03:00.0", 24 << 30)
    assert (snapshot.driver.version, snapshot.driver.kfd, gpu.render_access) == ("6.16.13", "ok", "ok")
    assert (snapshot.torch.runtime, snapshot.torch.blas_targets) == ("bundled", ("gfx1100", "gfx942"))
    assert problems(snapshot) == []


def test_partitions_share_a_card_and_sort_as_numbers(tmp_path):
    files = card(10, bus=5, function=1, target=90010) | card(2, bus=5, target=90402)
    found = [(gpu.node, gpu.gfx, gpu.address) for gpu in snapshot_of(tmp_path, files).gpus]
    assert found[1:] == [(2, "gfx942", "0000:05:00.0"), (10, "gfx90a", "0000:05:00.0")]


def test_an_old_kernel_without_a_target_falls_back_on_the_pci_id(tmp_path):
    snapshot = snapshot_of(tmp_path, card(target=0, device=0x73BF))
    assert diagnosis_of(snapshot).report.gpus[0].gfx == "gfx1030"


def test_what_blocks_the_driver_is_found_and_comments_are_not(tmp_path):
    write(tmp_path, DESKTOP)
    shutil.rmtree(tmp_path / NODES)
    shutil.rmtree(tmp_path / "sys/module")
    conf = "# blacklist amdgpu\nblacklist amdgpu_other\nblacklist amdgpu\n"
    write(tmp_path, {"etc/modprobe.d/a.conf": conf, "proc/cmdline": "ro modprobe.blacklist=nouveau,amdgpu quiet"})
    snapshot = take_snapshot(FolderHost(tmp_path), "/opt/venv")
    assert snapshot.driver.blocked_by == (
        "/proc/cmdline: modprobe.blacklist=nouveau,amdgpu",
        "/etc/modprobe.d/a.conf: blacklist amdgpu",
    )
    assert problems(snapshot) == ["amdgpu-not-loaded"]


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"sys/fs/cgroup/memory.max": "max\n"}, None),
        ({"sys/fs/cgroup/memory.max": "5000\n"}, 5000),
        ({"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n"}, None),
        ({"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/memory.max": "7", "sys/fs/cgroup/a/b/memory.max": "9"}, 7),
    ],
)
def test_the_tightest_cgroup_limit_counts(tmp_path, files, limit):
    assert snapshot_of(tmp_path, files).system.cgroup_limit_bytes == limit


def test_serial_numbers_and_unrelated_variables_stay_out(tmp_path):
    env = {"ROCR_VISIBLE_DEVICES": "GPU-abcdef1234560001", "HF_TOKEN": "secret", "HSA_OVERRIDE_GFX_VERSION_1": "11.0.0"}
    snapshot = snapshot_of(tmp_path, env=env)
    assert snapshot.env == {"HSA_OVERRIDE_GFX_VERSION_1": "11.0.0", "ROCR_VISIBLE_DEVICES": "GPU-(node 1)"}
    assert "abcdef" not in to_json(snapshot)
    assert problems(snapshot) == []


def test_version_py_is_parsed_with_or_without_annotations():
    text = (
        "from typing import Optional\r\n__version__ = \"2.9.1+git89\"\r\nhip: Optional[str] = '7.0.5-a3'\r\ncuda=None"
    )
    assert parse_version_file(text) == {"__version__": "2.9.1+git89", "hip": "7.0.5-a3", "cuda": None}


def test_a_version_py_cut_short_is_not_taken_for_a_cpu_build(tmp_path):
    snapshot = snapshot_of(tmp_path, {f"{SITE}/torch/version.py": "__version__ = '2.13.0+rocm7.2'\ncuda = None\n"})
    assert (snapshot.torch.backend, problems(snapshot)) == (None, [])


def test_metadata_is_read_past_a_long_licence_and_without_it(tmp_path):
    long = distribution("big", "1", extra="License: x\n" + "        more\n" * 5000 + "Requires-Dist: last\n")
    snapshot = snapshot_of(tmp_path, long | {f"{SITE}/Odd_One-2.0.dist-info/RECORD": ""})
    found = {package.name: package for package in snapshot.packages}
    assert found["big"].requires == ("last",)
    assert (found["odd-one"].version, found["odd-one"].damaged) == ("2.0", True)


def test_of_two_records_the_one_that_the_code_states_is_in_effect(tmp_path):
    files = distribution("transformers", "5.9.0") | {f"{SITE}/transformers/__init__.py": '__version__ = "5.27.1"'}
    diagnosis = diagnosis_of(snapshot_of(tmp_path, files))
    assert diagnosis.case.packages["transformers"].version == "5.27.1"
    assert problems(diagnosis.case.snapshot) == ["package-shadowed"]


@pytest.fixture
def source_build(tmp_path):
    """A torch that takes its ROCm from the system, which has two releases."""
    write(tmp_path, DESKTOP | {"opt/rocm-7.2.1/.info/version": "7.2.1-81", "opt/rocm-7.0.2/.info/version": "7.0.2"})
    shutil.rmtree(tmp_path / SITE / "torch/lib")
    write(tmp_path, {f"{SITE}/torch/lib/libaotriton_v2.so.0.11.2": ""})
    (tmp_path / "opt/rocm").symlink_to("/opt/rocm-7.2.1")
    library(tmp_path / "opt/rocm-7.0.2/lib/libamdhip64.so.7")

    def link(*options, runtime_options=(), **host):
        runtime = library(tmp_path / "opt/rocm-7.2.1/lib/libamdhip64.so.7", *runtime_options)
        library(tmp_path / SITE / "torch/lib/libtorch_hip.so", *options, needs=[runtime])
        return take_snapshot(FolderHost(tmp_path, **host), "/opt/venv")

    return link


@pytest.mark.parametrize(
    ("options", "env", "expected"),
    [
        (["-Wl,--enable-new-dtags,-rpath,/opt/rocm/lib"], {}, []),
        (["-Wl,--enable-new-dtags,-rpath,/opt/rocm/lib"], {"LD_LIBRARY_PATH": "/opt/rocm-7.0.2/lib"}, ["rocm-libs-mixed"]),
        (["-Wl,--disable-new-dtags,-rpath,/opt/rocm/lib"], {"LD_LIBRARY_PATH": "/opt/rocm-7.0.2/lib"}, []),
        (["-Wl,-rpath,/opt/rocm/lib"], {"LD_PRELOAD": "/opt/rocm-7.0.2/lib/libamdhip64.so.7"}, ["rocm-libs-mixed"]),
        ([], {}, ["rocm-lib-missing"]),
    ],
)  # fmt: skip
def test_libraries_are_found_in_the_loaders_order(source_build, options, env, expected):
    assert problems(source_build(*options, env=env)) == expected


def test_an_executable_stack_matters_from_glibc_2_41(source_build, monkeypatch):
    for glibc, expected in (("2.40", []), ("2.41", ["glibc-execstack"])):
        monkeypatch.setattr(os, "confstr", lambda _name, glibc=glibc: f"glibc {glibc}")
        assert problems(source_build("-Wl,-rpath,/opt/rocm/lib", runtime_options=["-z", "execstack"])) == expected


def test_condas_libstdcxx_is_compared_with_what_rocm_needs(source_build, tmp_path):
    def libstdcxx(folder, version):
        write(tmp_path, {"symbols": f"GLIBCXX_{version} {{ global: f; }};"})
        return library(
            tmp_path / folder / "libstdc++.so.6", f"-Wl,--version-script={tmp_path}/symbols", source="int f;"
        )

    libstdcxx("opt/venv/lib", "3.4.29")
    hsa = tmp_path / "opt/rocm-7.2.1/lib/libhsa-runtime64.so.1"
    library(hsa, needs=[libstdcxx("usr/lib", "3.4.30")], source="extern int f; int g(void) { return f; }")
    assert problems(source_build("-Wl,-rpath,/opt/rocm/lib", kind="conda")) == ["glibcxx-too-old"]


def test_a_source_builds_targets_come_from_its_arch_list(source_build, tmp_path):
    write(tmp_path, {f"{SITE}/torch/lib/libtorch_python.so": b"\0gfx803\0x\0gfx90a:xnack+ gfx942 gfx1201\0"})
    assert source_build("-Wl,-rpath,/opt/rocm/lib").torch.compiled_targets == ("gfx1201", "gfx90a", "gfx942")


@pytest.mark.parametrize(("runtime", "expected"), [("libcudart.so.12", ["cuda-only-extension"]), ("libc10_hip.so", [])])
def test_an_extensions_back_end_is_what_it_links_against(tmp_path, runtime, expected):
    library(tmp_path / SITE / "flash_attn_2_cuda.so", needs=[library(tmp_path / runtime)])
    record = {f"{SITE}/flash_attn-2.8.3.dist-info/RECORD": "flash_attn_2_cuda.so,sha256=x,1\n"}
    assert problems(snapshot_of(tmp_path, distribution("flash_attn", "2.8.3") | record)) == expected


def test_the_traps_around_the_interpreter(tmp_path):
    files = {
        "=4.37.0": "",
        "usr/bin/pip": "#!/usr/bin/python3\n",
        "root/.local/share/jupyter/kernels/other/kernel.json": '{"argv": ["/srv/env/bin/python", "-m", "ipykernel"]}',
        "root/.local/share/jupyter/kernels/broken/kernel.json": "{",
    }
    write(tmp_path, files)
    (tmp_path / "usr/bin/pip").chmod(0o755)
    workspace = snapshot_of(tmp_path, env={"PATH": "/usr/bin"}).workspace
    assert (workspace.redirect_files, workspace.pip_prefix) == (("=4.37.0",), "/usr")
    assert workspace.kernels == {"other": "/srv/env"}


def test_an_image_is_read_without_running_it_and_links_stay_inside(tmp_path):
    write(tmp_path, {name.replace("opt/venv/lib/", "store/lib/"): text for name, text in DESKTOP.items()})
    (tmp_path / "opt/venv/lib").symlink_to("/../../store/lib")
    (tmp_path / "opt/loop").symlink_to("/opt/loop")
    write(tmp_path, {"usr/bin/python3": "", "usr/lib/python3.11/os.py": ""})
    snapshot = take_snapshot(Host({"HIP_VISIBLE_DEVICES": ""}, tmp_path), None, ["gfx1201"])
    assert (snapshot.python.executable, snapshot.python.version, snapshot.env) == ("/opt/venv/bin/python", "3.12.3", {})
    assert problems(snapshot) == ["gfx-not-in-build"]
    assert problems(take_snapshot(Host({}, tmp_path), str(tmp_path / "opt/venv"), ["gfx942"])) == []


def test_the_interpreter_is_chosen_in_the_documented_order(tmp_path, monkeypatch):
    write(tmp_path, {f"{prefix}/bin/python3": "" for prefix in ("v", "c", ".venv", "usr")})
    (tmp_path / "usr/bin/python3").chmod(0o755)
    env = {"VIRTUAL_ENV": "/v", "CONDA_PREFIX": "/c", "PATH": "/usr/bin"}
    kernels = [SimpleNamespace(cmdline=lambda: ["/k/bin/python", "-m", "ipykernel_launcher"])]
    monkeypatch.setattr("psutil.Process.parents", lambda _process: kernels)
    origins = []
    for step in (kernels.clear, lambda: env.pop("VIRTUAL_ENV"), lambda: env.pop("CONDA_PREFIX"),
                 lambda: shutil.rmtree(tmp_path / ".venv"), lambda: None):  # fmt: skip
        origins.append(find_target(FolderHost(tmp_path, env), None)[1])
        step()
    assert origins == ["jupyter", "venv", "conda", "./.venv", "PATH"]


EXTRAS = distribution("torchvision", "0.28.0") | distribution("bitsandbytes", "0.50.2") | {
    f"{SITE}/torchvision/version.py": "__version__ = '0.28.0+rocm7.2'",
    f"{SITE}/bitsandbytes/libbitsandbytes_rocm72.so": "",
    f"{SITE}/torch/lib/libtorch_hip.so": "\x7fELF\2\1\1",
    "etc/group": "render:x:0:me\n",
    "etc/ld.so.conf": "/opt/rocm/lib\n",
    "proc/self/cgroup": "0::/a\n",
}  # fmt: skip
FILES = DESKTOP | EXTRAS


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_no_damage_to_the_files_gives_a_traceback_or_breaks_a_rule(tmp_path, data):
    damaged = {}
    for name in data.draw(st.lists(st.sampled_from(sorted(FILES)), min_size=1, max_size=6)):
        whole = FILES[name].encode()
        cut = data.draw(st.integers(0, len(whole)))
        noise = st.sampled_from([b"", b"\xff\x00", b"9" * 5000, "²".encode(), b"{0}\x1b[31m"]) | st.binary(max_size=12)
        damaged[name] = whole[:cut] + data.draw(noise) + (whole[cut:] if data.draw(st.booleans()) else b"")
    diagnosis = diagnosis_of(snapshot_of(tmp_path, EXTRAS | damaged))
    assert "rule-failed" not in to_json(diagnosis.report)


def test_a_pipe_in_place_of_a_file_does_not_block(tmp_path):
    write(tmp_path, DESKTOP)
    os.mkfifo(tmp_path / "proc/cmdline")
    assert FolderHost(tmp_path).read("/proc/cmdline") is None
