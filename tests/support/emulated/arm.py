"""An Arm CPU with the dot product, in Unicorn, which is QEMU's CPU alone."""

import ctypes
import mmap

import unicorn
from unicorn import arm64_const as arm

SLAB = 2**28
FLOATS_ENABLED = 3 << 20  # in CPACR_EL1


class Cpu:
    """A guest whose addresses are the host's. Each slab of them is mapped when it is first touched."""

    def __init__(self):
        self.guest = guest = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
        guest.ctl_set_cpu_model(arm.UC_CPU_ARM64_MAX)
        guest.ctl_set_tcg_buffer_size(2**24)  # a flush clears all of it
        guest.reg_write(arm.UC_ARM64_REG_CPACR_EL1, FLOATS_ENABLED)
        guest.hook_add(unicorn.UC_HOOK_MEM_UNMAPPED, _map_slab)
        self.stack = mmap.mmap(-1, 2**23, mmap.MAP_PRIVATE)

    def call(self, address, argument):
        guest, end = self.guest, ctypes.addressof(ctypes.c_char.from_buffer(self.stack))
        guest.ctl_flush_tb()  # other code may lie where a freed library did
        guest.reg_write(arm.UC_ARM64_REG_X0, argument)
        guest.reg_write(arm.UC_ARM64_REG_SP, end + len(self.stack))
        guest.reg_write(arm.UC_ARM64_REG_LR, end)
        guest.emu_start(address, end)
        return guest.reg_read(arm.UC_ARM64_REG_X0)


def _map_slab(guest, access, address, size, value, _):
    guest.mem_map_ptr(address & -SLAB, SLAB, unicorn.UC_PROT_ALL, address & -SLAB)
    return True
