#!/usr/bin/env bash
# Run the kernel tests as Arm code under qemu-user, on CPU models with i8mm, with the dot product, and with neither.
# Then run libraries that `flatlite compile` makes here for Arm.
#
#     tests/platforms/test-arm.sh [--short] [MODEL.tflite ...]
#
# --short is the selection that CI runs.
# Each model that is named must also run natively there, and give the same bytes as on this machine.
# It needs a Debian host and $PYTHON with flatlite's test packages, but no root: all that it fetches stays in build/.
set -euo pipefail

repo=$(cd "$(dirname "$0")/../.." && pwd)
home=$repo/build/arm
python=${PYTHON:-python3}

source "$repo/tests/platforms/debian.sh"
"$repo/tests/platforms/fetch-qemu.sh"
root=$home/arm64
unset PYTHONDONTWRITEBYTECODE  # or each process compiles every module that it imports
if ! [[ $home/ready -nt $0 && $home/ready -nt $repo/pyproject.toml ]]; then
    rm -rf "$home"
    unpack "$root" arm64 python3-minimal libpython3-stdlib libstdc++6
    [ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
    version=$(basename "$(readlink "$root/usr/bin/python3")")
    # The same releases as here, so that a difference can only come from the CPU.
    mapfile -t releases < <("$python" -m pip list --format=freeze |
        grep -iE '^(numpy|llvmlite|blake3|flatbuffers|ml.dtypes|platformdirs|pytest|hypothesis)==')
    "$python" -m pip install --quiet --no-warn-conflicts --target "$home/site" --only-binary=:all: --python-version "${version#python}" \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
        "${releases[@]}"
    touch "$home/ready"
fi

# OpenBLAS's kernels for the Cortex-A53 read past a matrix, into the tests' guard pages, so NumPy gets its plain ones.
on_arm() {
    OPENBLAS_CORETYPE=ARMV8 PYTHONHOME=$root/usr PYTHONPATH=$repo/src:$home/site FLATLITE_CACHE_DIR=$home/cache \
        "$repo/build/qemu/qemu-aarch64-static" -cpu "$cpu" -L "$root" "$root/usr/bin/python3" -s -P "$@"
}

tests=(compiler/kernels compiler/test_running.py jit/test_memory_access.py)
if [ "${1:-}" = --short ]; then
    shift
    # `make test-all` runs Arm's instructions too. Only here are they detected, linked and run on real threads.
    tests=(compiler/test_running.py::test_a_fault_on_any_thread_is_reported jit/test_memory_access.py::test_saturating_stores)
    tests+=(compiler/kernels/test_dots.py::test_bfloat16_neither_loses_nor_spreads_a_nan_or_an_infinity)
    set -- "$repo/examples/digits_int8.tflite" "$@"
fi

# Of these CPUs, only the one with i8mm has bfloat16.
detection='
import sys
from flatlite.jit import host

assert host.chosen_target().name == sys.argv[1], host.chosen_target().name
assert ("bf16" in host._features()) == (sys.argv[1] == "neon-i8mm"), host._features()
'

unset FLATLITE_TARGET
expected=$("$python" "$repo/tests/platforms/output_digests.py" "$@")
for pair in max,sve=off,pauth=off:neon-i8mm neoverse-n1:neon-dot cortex-a53:neon-plain; do
    cpu=${pair%:*} target=${pair#*:}
    echo "== $cpu"
    on_arm -c "$detection" "$target"
    on_arm -m pytest -q -p no:cacheprovider -k "$target or test_integers_do_not_depend or test_a_fault_on_any_thread" \
        "${tests[@]/#/$repo/tests/}"
    found=$(on_arm "$repo/tests/platforms/output_digests.py" "$@")
    echo "$found"
    [ "$found" = "$expected" ] || { printf 'This machine gives:\n%s\n' "$expected"; exit 1; }
done

echo "== compiled libraries"
cd "$repo"
FLATLITE_TEST_ARM_HOME=$home "$python" -m pytest -q -p no:cacheprovider -k "test_arm_ or raspberry_pi" \
    tests/platforms/test_compiled_library.py tests/test_deployment.py
