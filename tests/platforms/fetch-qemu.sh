#!/usr/bin/env bash
# Put Debian's qemu-user for Arm in build/qemu, where the tests look for it. It needs a Debian host, but no root.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
source "$here/debian.sh"
home=$(dirname "$(dirname "$here")")/build/qemu
program=$home/qemu-aarch64-static
[ ! -x "$program" ] || exit 0

rm -rf "$home"
unpack "$home/package" "$(dpkg --print-architecture)" qemu-user-static
mv "$(realpath "$home/package/usr/bin/qemu-aarch64-static")" "$program"
rm -r "$home/package"
