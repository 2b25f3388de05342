#!/usr/bin/env bash
# Fill the work folder of `python -m benchmarks.arm`: an Arm CPython with both runtimes' packages, QEMU with plugins,
# and llvm-mca.
#
#     benchmarks/arm/setup.sh [FOLDER]
#
# It needs an x86-64 Debian host, micromamba, and $PYTHON with flatlite's packages and LiteRT, but no root.
set -euo pipefail

repo=$(cd "$(dirname "$0")/../.." && pwd)
source "$repo/tests/platforms/debian.sh"
work=$(realpath -m "${1:-$repo/build/arm-simulation}")
python=${PYTHON:-python3}
root=$work/arm64
[ ! -e "$work/ready" ] || exit 0

unpack "$root" arm64 python3-minimal libpython3-stdlib libstdc++6
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"

# The same releases as here.
version=$(basename "$(readlink "$root/usr/bin/python3")")
mapfile -t releases < <("$python" -m pip list --format=freeze |
    grep -iE '^(numpy|llvmlite|flatbuffers|platformdirs|ml.dtypes|blake3|xxhash|typing.extensions|ai.edge.litert)==')
"$python" -m pip install --quiet --no-deps --target "$work/site" --only-binary=:all: --python-version "${version#python}" \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 "${releases[@]}"

# Plugins change between QEMU's releases, and the cores' models between LLVM's.
micromamba create --quiet --yes --prefix "$work/tools" --channel conda-forge qemu-execve-aarch64=10.2 llvm-tools=22
touch "$work/ready"
