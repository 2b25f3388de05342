"""An Arm CPU with i8mm and bfloat16, which Unicorn lacks, as a small server under qemu-user.

The server is another process, so it cannot see our memory. It borrows that memory by demand paging:

1. It starts each call with none of our addresses mapped, so its first touch of one is a fault, which it reports.
2. We copy the block around that address into a file that both processes have open. It maps the copy at the same
   address, and runs the instruction again. Pages that we cannot read are left out, so guard pages still fault.
3. When the kernel returns, we copy back the bytes that it changed, and no others: Python has gone on using the
   memory around them. The server then unmaps everything.
"""

import atexit
import ctypes
import errno
import mmap
import os
import platform
import re
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

FETCHED = Path(__file__).resolve().parents[3] / "build" / "qemu"  # by tests/platforms/fetch-qemu.sh
PAGE, BLOCK = 2**12, 2**18
# The gaps between the server's own memory and ours that are asked for in turn, so that neither grows into the other.
GAPS = [2**bits for bits in range(33, 23, -1) for _ in range(3)]

# Linux's system calls on Arm, and their flags.
SIGACTION, SIGRETURN, MUNMAP, MMAP = 134, 139, 215, 222
SA_SIGINFO = 4

# The server's whole program. It writes a reply of two words, reads a request of eight, and so on.
# A request is six arguments, the number of a system call, and the address to call.
# A reply is that call's result and 0, or else the address of a fault and a word that is not 0.
CODE = (
    0xA9BC07E0,  # reply: stp x0, x1, [sp, #-64]!
    0xD2800020,  # mov x0, #1
    0x910003E1,  # mov x1, sp
    0xD2800202,  # mov x2, #16
    0xD2800808,  # mov x8, #64
    0xD4000001,  # svc #0, which is write(1, sp, 16)
    0xD2800000,  # mov x0, #0
    0xD2800802,  # mov x2, #64
    0xD28007E8,  # mov x8, #63
    0xD4000001,  # svc #0, which is read(0, sp, 64)
    0xD2800BC8,  # mov x8, #94
    0xB4000100,  # cbz x0, system_call, which is exit_group(0) at the end of the input
    0xA94327E8,  # ldp x8, x9, [sp, #48]
    0xA94217E4,  # ldp x4, x5, [sp, #32]
    0xA9410FE2,  # ldp x2, x3, [sp, #16]
    0xA8C407E0,  # ldp x0, x1, [sp], #64
    0xD63F0120,  # blr x9
    0xD2800001,  # mov x1, #0
    0x17FFFFEE,  # b reply
    0xD4000001,  # system_call: svc #0
    0xD65F03C0,  # ret
    0xF9400820,  # on_fault: ldr x0, [x1, #16], which is the address in a siginfo_t
    0x17FFFFEA,  # b reply
)

# The program's addresses. Its file has ELF's two headers, a `struct sigaction`, and the code.
BASE = 2**45
FAULT_ACTION = BASE + 64 + 56
ENTRY = FAULT_ACTION + 32
SYSTEM_CALL = ENTRY + 4 * 19
ON_FAULT = ENTRY + 4 * 21


def program():
    """The path of qemu-user for Arm, or None. Other hosts scatter addresses too little for `_clear_server`."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return None
    name = "qemu-aarch64-static"
    return shutil.which(name, path=FETCHED) or shutil.which(name) or shutil.which("qemu-aarch64")


class Cpu:
    """Calls kernels in a server, which is started on demand: at first, after a call that failed, and after a fork."""

    def __init__(self):
        self.server = None
        os.register_at_fork(after_in_child=self._forget_server)
        atexit.register(self._stop_server)

    def call(self, address, argument):
        self.server = self.server or _clear_server()
        try:
            return self.server.call(address, argument)
        except BaseException:
            self._stop_server()
            raise

    def _stop_server(self):
        if self.server:
            self.server.stop()
        self.server = None

    def _forget_server(self):
        if self.server:
            self.server.process.poll()  # which learns that it is not this process's child, and so will not signal it
        self._stop_server()


class Server:
    """One process of qemu-user. `shared` is the file of copies, where each one's offset is its address."""

    def __init__(self):
        self.shared = os.memfd_create("memory")
        with open(os.memfd_create("server"), "wb", buffering=0) as executable:
            executable.write(_executable())
            self.process = subprocess.Popen(
                [program(), "-cpu", "max,sve=off", f"/proc/self/fd/{executable.fileno()}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                pass_fds=[self.shared, executable.fileno()],
                start_new_session=True,  # so that Ctrl-C reaches only us
            )
        self._reply()
        self._system_call(SIGACTION, signal.SIGSEGV, FAULT_ACTION, 0, 8)

    def call(self, address, argument):
        """Run the kernel at `address` to its end, and give its result."""
        blocks = set()
        lent = {}  # by address, the bytes that each run of pages had before the call
        result, is_fault = self._request(address, [argument])
        while is_fault:
            block = result & -BLOCK
            if block in blocks:
                raise RuntimeError(f"the kernel touched {result:#x}, which this process cannot read")
            blocks.add(block)
            lent |= self._lend(block)
            result, is_fault = self._request(SYSTEM_CALL, [], SIGRETURN)
        for start, before in lent.items():
            self._take_back(start, before)
        os.ftruncate(self.shared, 0)
        return result

    def stop(self):
        with self.process:
            self.process.kill()
        os.close(self.shared)

    def _lend(self, block):
        """Map a copy of each run of readable pages in a block, and give those copies by their addresses."""
        copies = {}
        start, end = block, block + BLOCK
        while start < end:
            size = self._copy_readable(start, end)
            if size:
                copies[start] = os.pread(self.shared, size, start)
                access = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
                mapped = self._system_call(MMAP, start, size, access, mmap.MAP_SHARED, self.shared, start)
                assert mapped == start, f"QEMU has memory of its own near {start:#x}"
            start += size or PAGE
        return copies

    def _copy_readable(self, start, end):
        """Copy our memory to the shared file, as far as the first page that cannot be read. Gives the size."""
        try:
            return os.pwrite(self.shared, _memory(start, end - start), start)
        except OSError as error:
            if error.errno != errno.EFAULT:
                raise
            return 0

    def _take_back(self, start, before):
        """Unmap a copy, and store what changed in it. A change to a read-only page crashes, as it does on hardware."""
        self._system_call(MUNMAP, start, len(before))
        after = os.pread(self.shared, len(before), start)
        if after != before:
            ours, old, new = (np.frombuffer(data, np.uint8) for data in (_memory(start, len(before)), before, after))
            np.copyto(ours, new, where=new != old)

    def _system_call(self, number, *arguments):
        return self._request(SYSTEM_CALL, arguments, number)[0]

    def _request(self, address, arguments, system_call=0):
        unused = [0] * (6 - len(arguments))
        self.process.stdin.write(struct.pack("<8Q", *arguments, *unused, system_call, address))
        return self._reply()

    def _reply(self):
        reply = self.process.stdout.read(16)
        if not reply:
            raise RuntimeError(f"QEMU ended with status {self.process.wait()}; i8mm and bfloat16 need its release 6.1")
        return struct.unpack("<2Q", reply)


def _clear_server():
    """A new server whose own memory is far from ours, since a kernel would reach that with no fault.

    Linux places each process at random, so one that lands too near is replaced. The heap of a static QEMU moves very
    little, however, and about one of our processes in a hundred lies near it. So later servers need a smaller gap.
    """
    for gap in GAPS:
        server = Server()
        ours, theirs = _mappings(os.getpid()), _mappings(server.process.pid)
        if all(start > last + gap or first > end + gap for start, end in ours for first, last in theirs):
            return server
        server.stop()
    raise RuntimeError("QEMU's memory always lies beside this process's; turn address space randomisation on")


def _mappings(pid):
    """The start and the end of each of a process's mappings, but for its stack and Linux's own pages.

    Those lie close together in all processes, above all else, and no kernel is given an address in them.
    """
    lines = Path(f"/proc/{pid}/maps").read_bytes().splitlines()
    ranges = [line.split()[0].split(b"-") for line in lines if not re.search(rb"\[(stack|vdso|vvar|vsyscall)", line)]
    return [(int(start, 16), int(end, 16)) for start, end in ranges]


def _memory(start, size):
    return (ctypes.c_char * size).from_address(start)


def _executable():
    """The server as an ELF file, which is loaded whole at `BASE`."""
    body = struct.pack(f"<4Q{len(CODE)}I", ON_FAULT, SA_SIGINFO, 0, 0, *CODE)
    size = FAULT_ACTION - BASE + len(body)
    executable, aarch64, loadable, read_and_run = 2, 183, 1, 5
    header = struct.pack("<16s2HI3QI6H", b"\x7fELF\2\1\1", executable, aarch64, 1, ENTRY, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<2I6Q", loadable, read_and_run, 0, BASE, BASE, size, size, PAGE)
    return header + segment + body
