"""Asking each system, and CPUID, for the CPU's features. The numbers here are those of the systems' own headers."""

import ctypes
from types import SimpleNamespace

import pytest

from flatlite.jit import host

ARM_CPUS = [set(), {"dotprod"}, {"dotprod", "i8mm"}, {"dotprod", "bf16"}, {"dotprod", "i8mm", "bf16"}]
arm_cpus = pytest.mark.parametrize("features", ARM_CPUS, ids=lambda features: "+".join(sorted(features)))


def detected(monkeypatch, platform, **functions):
    """The features found on a system whose C library has just these functions."""
    library = SimpleNamespace(**functions)
    replaced = {"CDLL": lambda _: library, "windll": SimpleNamespace(kernel32=library)}
    monkeypatch.setattr(host, "ctypes", SimpleNamespace(**vars(ctypes) | replaced))
    monkeypatch.setattr(host, "sys", SimpleNamespace(platform=platform))
    return host._other_features()


@arm_cpus
def test_linux(monkeypatch, features):
    entries = {16: -1, 26: -1}  # AT_HWCAP and AT_HWCAP2, with every other bit set
    for name, entry, bit in ("dotprod", 16, 20), ("i8mm", 26, 13), ("bf16", 26, 14):
        if name not in features:
            entries[entry] &= ~(1 << bit)
    assert detected(monkeypatch, "linux", getauxval=lambda entry: entries[entry.value]) == {"neon", *features}


def test_a_system_with_no_auxiliary_vector(monkeypatch):
    assert detected(monkeypatch, "freebsd14") == {"neon"}


@arm_cpus
def test_windows(monkeypatch, features):
    present = [{"dotprod": 43, "i8mm": 66, "bf16": 68}[name] for name in features]
    assert detected(monkeypatch, "win32", IsProcessorFeaturePresent=present.__contains__) == {"neon", *features}


@pytest.mark.parametrize(
    ("flags", "features"),
    [({}, set()), ({"I8MM": 0, "BF16": 0}, set()), ({"I8MM": 1}, {"i8mm"}), ({"I8MM": 1, "BF16": 1}, {"i8mm", "bf16"})],
)
def test_macos(monkeypatch, flags, features):
    def sysctlbyname(name, value, size, new_value, new_size):
        flag = flags.get(name.decode().removeprefix("hw.optional.arm.FEAT_"))
        if flag is None:  # as on a release that does not know the name
            return -1
        assert (size[0], new_value) == (4, None)
        value[0] = flag
        return 0

    assert detected(monkeypatch, "darwin", sysctlbyname=sysctlbyname) == {"neon", "dotprod", *features}


@pytest.mark.parametrize(
    ("max_subleaf", "eax", "found"), [(1, 1 << 5, True), (1, ~(1 << 5), False), (0, 1 << 5, False)]
)
def test_cpuid_reports_avx512_bf16_in_a_subleaf_that_exists(monkeypatch, max_subleaf, eax, found):
    answers = {(0, 0): [7, 0, 0, 0, 0], (1, 0): [0, 0, -1, 0, 0xE7], (7, 0): [max_subleaf, -1, -1, 0, 0]}
    answers[7, 1] = [eax, 0, 0, 0, 0]

    def cpuid(words):
        words[:] = answers[words[0], words[1]]

    monkeypatch.setattr(host, "function", lambda *_: cpuid)
    assert ("avx512bf16" in host._x86_features()) == found
