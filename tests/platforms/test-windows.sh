#!/usr/bin/env bash
# Run the kernel tests and the command line on Windows CPython, under Wine.
# It also runs libraries that `flatlite compile` makes here for Windows.
#
#     tests/platforms/test-windows.sh [--short | PYTEST ARGUMENTS...]
#
# --short is the selection that CI runs.
# It needs x86-64 Linux, Debian's wine, wine64, binutils and gcc-mingw-w64-x86-64-posix, micromamba, and $PYTHON with
# flatlite's test packages. All that it fetches stays in build/windows.
set -euo pipefail

repo=$(cd "$(dirname "$0")/../.." && pwd)
home=$repo/build/windows
site=$home/python/Lib/site-packages
python=${PYTHON:-python3}
version=3.12
export WINEPREFIX=$home/prefix WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe=' LC_ALL=C.UTF-8

command -v wine >/dev/null || { echo "this needs: apt-get install --no-install-recommends wine wine64" >&2; exit 1; }
command -v x86_64-w64-mingw32-gcc >/dev/null || { echo "this needs: apt-get install gcc-mingw-w64-x86-64-posix" >&2; exit 1; }
command -v micromamba >/dev/null || { echo "this needs micromamba, to fetch conda-forge's Windows Python" >&2; exit 1; }
unset PYTHONDONTWRITEBYTECODE  # or each process compiles every module that it imports
if ! [[ $home/ready -nt $0 && $home/ready -nt $repo/pyproject.toml ]]; then
    rm -rf "$home"
    mkdir -p "$home"
    CONDA_OVERRIDE_WIN=10 micromamba create -q -y -p "$home/python" -c conda-forge --platform win-64 "python=$version"
    mapfile -t releases < <("$python" -m pip list --format=freeze | grep -iE '^(llvmlite|ai.edge.litert|litert.lm.builder)==')
    # pip judges markers by this machine, so colorama is named.
    "$python" -m pip install -q --no-warn-conflicts --no-compile --target "$site" --only-binary=:all: --platform win_amd64 \
        --python-version "$version" "${releases[@]}" numpy blake3 flatbuffers ml_dtypes platformdirs typer rich pillow chardet \
        google-re2 soundfile soxr av pillow-heif tokenizers sentencepiece==0.2.1 minijinja pytest hypothesis colorama
    rm "$home/python/DLLs/_wmi.pyd"  # Wine 8 aborts in it; without it, `platform` asks the environment
    wine wineboot --init >/dev/null 2>&1
    wine winecfg -v win10
    # Packages in Rust, such as blake3, take random bytes from a DLL that Wine 8 lacks. This one forwards to an older call.
    generator=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    if [ ! -e "$generator" ]; then
        printf 'LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$home/forward.def"
        ld -m i386pep --shared --entry 0 -o "$generator" "$home/forward.def"
    fi
    touch "$home/ready"
fi
rm -rf "$repo/build/lib"  # setuptools would install modules that have since been deleted
"$python" -m pip install -q --no-deps --no-compile --upgrade --target "$site" "$repo"

# Wine's own C runtime lacks functions that NumPy calls, so Microsoft's, which conda-forge ships, goes first.
export WINEDLLOVERRIDES="$WINEDLLOVERRIDES;ucrtbase=n,b" WINEPATH="Z:$home/python/Library/bin"
on_windows() { wine "$home/python/python.exe" -P "$@" </dev/null 2>&1 | cat; }  # it needs handles that are pipes

cd "$repo"
unset FLATLITE_TARGET FLATLITE_CACHE_DIR PYTHONPYCACHEPREFIX
on_windows -m flatlite --version | grep ', target '
on_windows -m flatlite run examples/digits_int8.tflite examples/seven.png --top 1 | grep 'class 7'
FLATLITE_TEST_WINDOWS_HOME=$home "$python" -m pytest -q -p no:cacheprovider -k test_windows_ tests/platforms/test_compiled_library.py
all=(tests/compiler tests/jit/test_memory_access.py tests/jit/test_hosts.py tests/tools)
if [ "${1:-}" = --short ]; then
    # Collecting every file shows a missing import. What then runs has the calling convention, threads, paths and encodings.
    on_windows -m pytest -q -p no:cacheprovider --collect-only "${all[@]}" | tail -n 20
    set -- -k "not generic and not test_real and not test_any" \
        tests/compiler/kernels/test_products.py::test_fully_connected \
        tests/compiler/test_running.py::test_a_fault_on_any_thread_is_reported \
        tests/jit/test_hosts.py tests/tools/generate tests/tools/run/test_answers.py
fi
[ $# -gt 0 ] || set -- "${all[@]}"
on_windows -m pytest -q -p no:cacheprovider "$@"
