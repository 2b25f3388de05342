import signal
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from flatlite.jit.host import runnable_targets
from flatlite.jit.targets import TARGETS
from tests.support import (
    emulated,
    verifying,  # noqa: F401
)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=20, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=500)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--host-target-only", action="store_true", help="test only this CPU's best target")


@pytest.hookimpl(tryfirst=True)  # before pytest selects by marks
def pytest_collection_modifyitems(config, items):
    """A test for any target but this CPU's best is slow, since most of those run in an emulator."""
    others = [target.name for target in TARGETS if target != runnable_targets()[0]]
    for_others = {item for item in items if any(name in item.name.partition("[")[2] for name in others)}
    for item in for_others:
        item.add_marker(pytest.mark.slow)
    if config.getoption("--host-target-only"):
        config.hook.pytest_deselected(items=list(for_others))
        items[:] = [item for item in items if item not in for_others]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLATLITE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real models and samples beside the checkout, where there is one."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("there is no ../shared folder")
    return folder


@pytest.fixture(scope="session", autouse=True)
def ctrl_c():
    """A process that a shell starts in the background inherits an ignored SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(params=[target.name for target in emulated.RUNNABLE_IN_BFLOAT16])
def cpu_with_bfloat16(request, monkeypatch):
    """Has flatlite take this CPU for each kind that has bfloat16 and can be run here."""
    monkeypatch.delenv("FLATLITE_TARGET", raising=False)
    emulated.pretend(request.param, monkeypatch.setattr)


@pytest.fixture
def cpu_without_bfloat16(monkeypatch):
    monkeypatch.setenv("FLATLITE_TARGET", "generic")


@pytest.fixture
def spare_threads(monkeypatch):
    """A function that lets only so many more threads start. It gives the list of those that are then refused."""
    start = threading.Thread.start

    def allow(count):
        started, refused = [], []

        def start_or_refuse(thread):
            if len(started) == count:
                refused.append(thread)
                raise RuntimeError("can't start new thread")
            started.append(thread)
            start(thread)

        monkeypatch.setattr(threading.Thread, "start", start_or_refuse)
        return refused

    return allow
