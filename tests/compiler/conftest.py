"""A test that takes these fixtures runs on every target, with cases of its own for each, and between guard pages."""

import os

import pytest

from tests.support.compiled import TESTED_TARGETS, Cases, seeded


@pytest.fixture(params=TESTED_TARGETS)
def target(request):
    return TESTED_TARGETS[request.param]


@pytest.fixture
def cases(request, monkeypatch):
    rng = seeded(request.node.name)
    monkeypatch.setenv("FLATLITE_GUARD", os.environ.get("FLATLITE_GUARD", "start" if rng.random() < 0.25 else "1"))
    return Cases(rng)
