import importlib.metadata
from functools import cache

import pytest

entry_points = cache(importlib.metadata.entry_points)


@pytest.fixture(autouse=True)
def packages_are_listed_once(monkeypatch):
    """Each model with a Flex op looks through every installed package, which takes longer than the rest of a test."""
    monkeypatch.setattr(importlib.metadata, "entry_points", entry_points)
