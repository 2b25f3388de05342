"""What preparing one subgraph, with all that it calls, has used of the limits."""

from collections import Counter

from flatlite.base.limits import Limits

MAX_SURVEY_BYTES = 2**27  # of constants that a survey makes before it only counts them


class Budget:
    """Running totals for the limits that apply to a whole preparation, such as `ops` and `expanded_bytes`.

    A survey is a first attempt at preparing. It folds only `MAX_SURVEY_BYTES` of constants and merely counts the rest,
    so a model whose constants would pass a limit is refused before they are made.
    """

    def __init__(self, limits: Limits, *, is_survey: bool = False) -> None:
        self._limits = limits
        self._is_survey = is_survey
        self._spent: Counter[str] = Counter()

    def spend(self, limit: str, amount: int, subject: str) -> None:
        """Add to the total for a field of `Limits`. Past the limit, raise a LimitError that names `subject`."""
        self._spent[limit] += amount
        self._limits.check(limit, self._spent[limit], subject)

    def spend_on_constants(self, nbytes: int) -> None:
        """Count bytes of constants that the file does not hold. A negative number counts as none."""
        self.spend("expanded_bytes", max(nbytes, 0), "folding the model's constants")

    @property
    def only_counts(self) -> bool:
        """Whether this is a survey that has stopped folding."""
        return self._is_survey and self._spent["expanded_bytes"] > MAX_SURVEY_BYTES
