#!/bin/sh
# Install ROCm's real user space and Triton, neither of which needs a GPU, then run tests/near_rocm with the given
# arguments. scripts/test.sh builds the two environments that this uses.
set -eu
cd "$(dirname "$0")/.."

fail() {
    echo "$1" >&2
    exit 1
}

command -v micromamba >/dev/null || fail "These tests install ROCm from conda-forge: put micromamba on PATH."
for folder in .venv .venv-train; do
    [ -x "$folder/bin/python" ] || fail "$folder is missing: run scripts/test.sh, which builds it."
done

# Its --quiet would hide errors too.
with_conda() { log=$(micromamba create --yes --override-channels --channel conda-forge --prefix "$@" 2>&1) || fail "$log"; }
# Unpacked, not installed, so that the system stays free of ROCm.
with_apt() {
    mkdir -p "$1"
    log=$(cd "$1" && apt-get download "$2" 2>&1) || fail "$log
These tests take $2 from Debian or Ubuntu: run apt-get update."
    dpkg-deb --extract "$1"/*.deb "$1"
}
with_pip() { .venv-train/bin/python -m pip install --quiet --quiet --no-deps --target "$@"; }

# once INSTALLER FOLDER PACKAGES...: installs again only when the packages, the place or the Python have changed.
python=$(.venv-train/bin/python --version)
once() {
    installer=$1 folder=$PWD/$2
    shift 2
    wanted="$python $folder $*"
    if [ "$(cat "$folder/installed-from" 2>/dev/null)" = "$wanted" ]; then return; fi
    echo "Building $folder ..." >&2
    rm -rf "$folder"
    "$installer" "$folder" "$@"
    echo "$wanted" >"$folder/installed-from"
}

once with_conda .rocm/6.3 hip-runtime-amd=6.3.3 rocm-smi=7.0.2
# A second release with the same library names, to mix with the first.
once with_conda .rocm/6.1 hip-runtime-amd=6.1.0 python=3.11
# A conda Python whose libstdc++ is too old for ROCm 6.3.
once with_conda .rocm/old-conda libstdcxx-ng=11.2.0 python=3.10
# conda-forge's rocminfo ends at ROCm 2.7.
once with_apt .rocm/rocminfo rocminfo
once with_pip .triton triton==3.9.0

NEAR_ROCM=1 exec .venv/bin/python -m pytest tests/near_rocm "$@"
