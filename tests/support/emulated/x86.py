"""A Sapphire Rapids in Bochs, which has AVX-512, its VNNI, and AVX-VNNI."""

import atexit
import ctypes
import mmap
import os
import struct
import sys

# The wheel names two functions of glibc 2.38 that it never calls for us, so they must not be looked for at once.
_flags = sys.getdlopenflags()
sys.setdlopenflags(os.RTLD_LAZY)
import bochscpu.cpu  # noqa: E402
import bochscpu.memory  # noqa: E402

sys.setdlopenflags(_flags)

PAGE, HUGE_PAGE, SLAB = 2**12, 2**21, 2**30
OPEN, HUGE = 0x67, 0x80  # of a page: present, writable, user, accessed and dirty; and 2 MiB long
INVALID_OPCODE, UD2 = 6, b"\x0f\x0b"
SAPPHIRE_RAPIDS = 30  # its number among the CPU models of release 0.4.0
VDPBF16PS, VPINSRB = 2395, 3208  # and theirs among the opcodes
DETOUR = 64  # where detours lie in the guest's stack, which starts with the ud2 that kernels return to


class Cpu:
    """A guest whose virtual addresses are the host's. Each GiB that it touches is given a physical GiB."""

    def __init__(self):
        self.bochs = bochs = ctypes.CDLL(bochscpu._bochscpu.__file__, os.RTLD_NOLOAD)
        bochs.sim_get_param_enum.restype = ctypes.c_void_p
        model = ctypes.c_void_p(bochs.sim_get_param_enum(b"cpu.model"))
        bochs._ZN15bx_param_enum_c3setEl(model, ctypes.c_long(SAPPHIRE_RAPIDS))
        # A short displacement counts in units of the memory operand, whose size Bochs has wrong for two instructions.
        opcodes = (ctypes.c_uint8 * 24 * (VPINSRB + 1)).in_dll(bochs, "BxOpcodesTable")
        _set_memory_operand(opcodes[VPINSRB], b"\x82\x85\x23\x28", 0x13)  # a byte, not a word
        _set_memory_operand(opcodes[VDPBF16PS], b"\x82\x85\x44\x00", 0x04)  # a whole vector
        self.tables, self.slabs, self.stack = [], [None], mmap.mmap(-1, 2**23, mmap.MAP_PRIVATE)
        self.stack[:2] = UD2
        self.session, self.hook = bochscpu.Session(), bochscpu.Hook()
        self.session.missing_page_handler, self.hook.exception = self._supply_page, self._stop
        atexit.register(vars(self).clear)  # or nanobind reports leaks

    def call(self, address, argument):
        state, end = _user_mode(), _address(self.stack)
        state.rip, state.rdi, state.rsp = address, argument, end + len(self.stack) - 8
        self.stack[-8:] = struct.pack("<Q", end)
        while True:
            self.bochs._Z12flushICachesv()  # other code may lie where a freed library or the last detour did
            self.session.cpu.state = state
            self.session.run([self.hook])
            vector, state = self.stopped
            if (vector, state.rip) == (INVALID_OPCODE, end + len(UD2)):
                return state.rax
            if vector != INVALID_OPCODE or not (detour := _gather_detour(state.rip)):
                raise RuntimeError(f"CPU exception {vector} near {state.rip:#x}")
            self.stack[DETOUR : DETOUR + len(detour)], state.rip = detour, end + DETOUR

    def _supply_page(self, physical):
        """Physical GiB 0 holds the page tables, each made when the CPU first reads it: the root, 256, and the rest."""
        slab, page = divmod(physical // PAGE, SLAB // PAGE)
        if slab:
            return bochscpu.memory.page_insert(physical & -PAGE, self.slabs[slab] + page * PAGE)
        if page < 512:
            entries = [(512 * page + n + (page == 0)) * PAGE | OPEN for n in range(512)]
        else:
            entries = [len(self.slabs) * SLAB + n * HUGE_PAGE | OPEN | HUGE for n in range(512)]
            self.slabs.append((page - 512) * SLAB)
        self.tables.append(table := mmap.mmap(-1, PAGE, mmap.MAP_PRIVATE))
        table.write(struct.pack("<512Q", *entries))
        return bochscpu.memory.page_insert(page * PAGE, _address(table))

    def _stop(self, session, cpu, vector, code):
        self.stopped = vector, session.cpu.state
        session.stop()


def _set_memory_operand(opcode, expected_operands, kind):
    assert bytes(opcode[16:20]) == expected_operands, "this needs bochscpu-python 0.4.0"
    opcode[18] = kind


def _address(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _user_mode():
    state = bochscpu.State()
    bochscpu.cpu.set_long_mode(state)
    state.cr4 |= 1 << 9 | 1 << 10 | 1 << 18  # OSFXSR, OSXMMEXCPT, OSXSAVE
    state.xcr0, state.mxcsr, state.mxcsr_mask, state.rflags = 0xE7, 0x1F80, 0xFFFF, 2
    for name in "cs", "ds", "es", "ss", "fs", "gs":
        segment = bochscpu.Segment()
        segment.present, segment.limit = True, 2**32 - 1
        segment.selector, segment.attr = (0x33, 0x22FB) if name == "cs" else (0x2B, 0xCF3)
        setattr(state, name, segment)
    return state


def _gather_detour(after):
    """Bochs refuses a gather whose indices are in zmm16 to zmm31. This is the same gather through a low register."""
    for length, mod in (7, 0), (8, 1), (11, 2):
        code = bytearray(ctypes.string_at(after - length, length))
        is_gather = code[0] == 0x62 and code[1] & 7 == 2 and code[4] & 0xFC == 0x90 and code[5] & 0xC7 == mod << 6 | 4
        if is_gather and not code[3] & 8:
            index, spare = 16 | (~code[1] & 64) >> 3 | code[6] >> 3 & 7, (code[5] >> 3 & 7) ^ 1
            code[1], code[3], code[6] = code[1] | 64, code[3] | 8, code[6] & 0xC7 | spare << 3
            swap = _xor(spare, index) + _xor(index, spare) + _xor(spare, index)
            return swap + code + swap + b"\xff\x25\0\0\0\0" + struct.pack("<Q", after)  # jmp [rip]
    return None


def _xor(a, b):
    """vpxord zmm{a}, zmm{a}, zmm{b}"""
    high = (~a & 8) << 4 | (~b & 16) << 2 | (~b & 8) << 2 | ~a & 16
    return bytes([0x62, high | 1, (~a & 15) << 3 | 5, 0x40 | (~a & 16) >> 1, 0xEF, 0xC0 | (a & 7) << 3 | b & 7])
