"""What preparing one subgraph, with all that it calls, has used of the limits."""

from collections import Counter

from flatlite.base.limits import Limits

FOLDED_ON_TRUST = 2**27  # bytes


class Budget:
    """A survey folds only so many bytes, and merely counts the rest, so a model is refused before they are made."""

    def __init__(self, limits: Limits, *, is_survey: bool = False) -> None:
        self._limits, self._is_survey = limits, is_survey
        self._spent: Counter[str] = Counter()

    def spend(self, limit: str, amount: int, subject: str) -> None:
        self._spent[limit] += amount
        self._limits.check(limit, self._spent[limit], subject)

    @property
    def only_counts(self) -> bool:
        return self._is_survey and self._spent["expanded_bytes"] > FOLDED_ON_TRUST
