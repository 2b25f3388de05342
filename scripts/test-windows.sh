#!/usr/bin/env bash
# Run the kernel tests and the command line on Windows CPython, under Wine.
#
#     scripts/test-windows.sh [PYTEST ARGUMENTS...]
#
# It needs x86-64 Linux, Debian's wine and wine64, micromamba, and $PYTHON with flatlite's test packages.
# All that it fetches stays in build/windows.
set -euo pipefail

repo=$(cd "$(dirname "$0")/.." && pwd)
home=$repo/build/windows
site=$home/python/Lib/site-packages
python=${PYTHON:-python3}
version=3.12
export WINEPREFIX=$home/prefix WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe=' LC_ALL=C.UTF-8

command -v wine >/dev/null || { echo "this needs: apt-get install --no-install-recommends wine wine64" >&2; exit 1; }
command -v micromamba >/dev/null || { echo "this needs micromamba, to fetch conda-forge's Windows Python" >&2; exit 1; }
if [ ! -e "$home/ready" ]; then
    rm -rf "$home"
    mkdir -p "$home"
    CONDA_OVERRIDE_WIN=10 micromamba create -q -y -p "$home/python" -c conda-forge --platform win-64 "python=$version"
    mapfile -t releases < <("$python" -m pip list --format=freeze | grep -iE '^(llvmlite|ai.edge.litert|litert.lm.builder)==')
    # pip judges markers by this machine, so colorama is named. A later pydantic needs a DLL that Wine 8 lacks.
    "$python" -m pip install -q --no-warn-conflicts --target "$site" --only-binary=:all: --platform win_amd64 \
        --python-version "$version" "${releases[@]}" numpy blake3 flatbuffers ml_dtypes platformdirs typer rich pillow \
        google-re2 soundfile soxr tokenizers sentencepiece minijinja pytest hypothesis colorama pydantic==2.6.4
    rm "$home/python/DLLs/_wmi.pyd"  # Wine 8 aborts in it; without it, `platform` asks the environment
    wine wineboot --init >/dev/null 2>&1
    wine winecfg -v win10
    touch "$home/ready"
fi
"$python" -m pip install -q --no-deps --upgrade --target "$site" "$repo"

# Wine's own C runtime lacks functions that NumPy calls, so Microsoft's, which conda-forge ships, goes first.
export WINEDLLOVERRIDES="$WINEDLLOVERRIDES;ucrtbase=n,b" WINEPATH="Z:$home/python/Library/bin"
on_windows() { wine "$home/python/python.exe" -P "$@" </dev/null 2>&1 | cat; }  # it needs handles that are pipes

cd "$repo"
unset FLATLITE_TARGET FLATLITE_CACHE_DIR PYTHONPYCACHEPREFIX
on_windows -m flatlite --version | grep ', target '
on_windows -m flatlite run examples/digits_int8.tflite examples/seven.png --top 1 | grep 'class 7'
[ $# -gt 0 ] || set -- tests/compiler tests/jit/test_memory_access.py tests/tools
on_windows -m pytest -q -p no:cacheprovider "$@"
