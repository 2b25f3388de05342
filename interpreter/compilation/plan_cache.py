"""Arena plans in the disk cache. Planning a language model's arena takes longer than all the rest of its warm start.

A plan depends on nothing but the buffers' sizes and lifetimes, so those are its key. That serves a graph's whole arena,
and also what is left of it once some tensors lie in a caller's buffers.
"""

import pickle
from collections.abc import Sequence

from flatlite.interpreter.compilation.cache_keys import key_of
from flatlite.interpreter.memory.planner import Lifetime, Plan, aligned, plan
from flatlite.jit import disk_cache

MIN_BUFFERS = 50  # fewer are planned about as quickly as an entry is read


def cached_plan(lifetimes: Sequence[Lifetime]) -> Plan:
    """What `plan` gives, from the disk cache if possible."""
    if len(lifetimes) < MIN_BUFFERS:
        return plan(lifetimes)
    key = key_of("arena plan", [int(number) for lifetime in lifetimes for number in lifetime])
    if entry := disk_cache.read(key):
        offsets, size, peak = pickle.loads(entry)
        return Plan(aligned(lifetimes), offsets, size, peak)
    made = plan(lifetimes)
    disk_cache.write(key, pickle.dumps(([int(offset) for offset in made.offsets], int(made.size), int(made.peak))))
    return made
