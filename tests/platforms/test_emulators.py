"""The emulators run the newer instructions as their manuals define them, and QEMU's server shares our memory."""

import ctypes
import mmap
import os
import struct

import numpy as np
import pytest

from flatlite.jit.targets import TARGETS, in_bfloat16
from tests.support import emulated

pytestmark = pytest.mark.slow
BY_NAME = {target.name: in_bfloat16(target) for target in TARGETS}
RET = 0xD65F03C0


def emulator(name):
    found = emulated.emulator_for(BY_NAME[name])
    if not found:
        pytest.skip("its emulator is not installed")
    return emulated.cpu(found)


def arm(*words):
    return struct.pack(f"<{len(words)}I", *words)


def call(cpu, code, address):
    held = ctypes.create_string_buffer(code)
    return cpu.call(ctypes.addressof(held), address)


def on_vectors(name, instruction, a, b, c):
    """The bytes of vector register 0 after an instruction, when registers 0, 1 and 2 held `a`, `b` and `c`."""
    if name == "neon-i8mm":  # ld1 {v0-v2}, [x0]; the instruction; str q0, [x0]; ret
        code = arm(0x4C406000, instruction, 0x3D800000, RET)
    else:  # three vmovups from 0, 64 and 128(%rdi); the instruction; vmovups %zmm0, (%rdi); ret
        code = bytes.fromhex(f"62f17c481007 62f17c48104f01 62f17c48105702 {instruction:x} 62f17c481107 c3")
    memory = np.concatenate([vector.reshape(-1).view(np.uint8) for vector in (a, b, c)])
    call(emulator(name), code, memory.ctypes.data)
    return memory[: a.nbytes]


def top_halves(floats):
    return (floats.view(np.uint32) >> 16).astype(np.uint16)


@pytest.mark.parametrize(
    ("instruction", "dtype"), [(0x4E82A420, "int8"), (0x4E82AC20, "uint8")], ids=["smmla", "usmmla"]
)
def test_a_matrix_product_of_bytes(instruction, dtype):
    rng = np.random.default_rng(0)
    total = rng.integers(-1000, 1000, (2, 2), np.int32)
    x, w = rng.integers(-128, 128, (2, 8)).astype(dtype), rng.integers(-128, 128, (2, 8), np.int8)
    got = on_vectors("neon-i8mm", instruction, total, x, w).view(np.int32)
    np.testing.assert_array_equal(got.reshape(2, 2), total + np.int32(x) @ np.int32(w).T)


@pytest.mark.parametrize(
    ("name", "instruction", "formula", "shape"),
    [
        ("neon-i8mm", 0x6E42FC20, "ik,ik->i", (4, 2)),
        ("neon-i8mm", 0x6E42EC20, "ik,jk->ij", (2, 4)),
        ("avx512-vnni", 0x62F2764852C2, "ik,ik->i", (16, 2)),
        ("avx512-vnni", 0x62F27648524702, "ik,ik->i", (16, 2)),
    ],
    ids=["bfdot", "bfmmla", "vdpbf16ps", "vdpbf16ps from memory"],
)
def test_a_product_of_bfloat16(name, instruction, formula, shape):
    rng = np.random.default_rng(0)
    x, w = np.float32(rng.integers(-128, 128, (2, *shape)))  # which bfloat16 holds exactly
    products = np.einsum(formula, x, w).reshape(-1)
    total = np.float32(rng.integers(-1000, 1000, products.size))
    got = on_vectors(name, instruction, total, top_halves(x), top_halves(w)).view(np.float32)
    np.testing.assert_array_equal(got, total + products)


@pytest.mark.parametrize(
    ("name", "instruction"),
    [("neon-i8mm", 0x0EA16820), ("avx512-vnni", 0x62F27E4872C1), ("avx512-vnni", 0x62F2774872C2)],
    ids=["bfcvtn", "vcvtneps2bf16", "vcvtne2ps2bf16"],
)
def test_a_conversion_to_bfloat16_rounds_ties_to_even(name, instruction):
    lanes = BY_NAME[name].lanes
    x, rounded = np.resize(np.float32([257, 259, -257.5, 258.5]), lanes), np.float32([256, 260, -258, 258])
    got = on_vectors(name, instruction, x, x, x).view(np.uint16)
    np.testing.assert_array_equal(got[:lanes], top_halves(np.resize(rounded, lanes)))


INCREMENT = arm(0xF9400001, 0x91000421, 0xF9000001, RET)  # ldr x1, [x0]; add x1, x1, #1; str x1, [x0]; ret


def test_qemu_s_server_stops_at_a_guard_page_and_serves_the_next_call():
    cpu, page = emulator("neon-i8mm"), mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.int64)
    guard = memory.ctypes.data + page
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0) == 0
    for address in guard - 7, guard + page - 1:
        with pytest.raises(RuntimeError, match="cannot read"):
            call(cpu, INCREMENT, address)
    for address in guard - 8, guard + page:
        call(cpu, INCREMENT, address)
    assert memory[page // 8 - 1] == memory[2 * page // 8] == 1


def test_qemu_s_server_need_not_keep_away_from_our_stack():
    """Every process's stack lies in the same 16 GiB, so for some stacks no server would be far enough."""
    emulator("neon-i8mm")
    stack = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "__libc_stack_end").value
    assert not any(start <= stack < end for start, end in emulated.qemu._mappings(os.getpid()))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_a_server_of_its_own():
    cpu, count = emulator("neon-i8mm"), np.zeros(1, np.int64)
    call(cpu, INCREMENT, count.ctypes.data)
    server = cpu.server
    child = os.fork()
    if not child:
        try:
            call(cpu, INCREMENT, count.ctypes.data)
        finally:
            os._exit(int(count[0]) if cpu.server is not server else 0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    call(cpu, INCREMENT, count.ctypes.data)
    assert (count[0], cpu.server) == (2, server)
