"""How much a model may ask for."""

from dataclasses import dataclass
from numbers import Real

from flatlite.base.errors import ArgumentError, LimitError

GIB = 2**30


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Ceilings, well above real models, that keep a damaged or hostile file from exhausting the machine."""

    __module__ = "flatlite"  # for pickles, which must name no internal module

    arena_bytes: int = 8 * GIB
    tensor_bytes: int = 4 * GIB
    expanded_bytes: int = 8 * GIB  # all that constant folding and sparse weights expand to
    metadata_bytes: int = GIB // 4
    rank: int = 16
    ops: int = 200_000  # those of a subgraph count once for each op that calls it
    op_work: int = 2**42  # multiply-adds or the like, in one op
    subgraph_depth: int = 32
    invoke_seconds: float | None = None
    checkpoint_bytes: int = 8 * GIB  # a file that a model saves or restores; 0 keeps it from all files

    def __post_init__(self) -> None:
        for name, most in vars(self).items():
            if most is not None and (isinstance(most, bool) or not isinstance(most, Real) or not float(most) >= 0):
                raise ArgumentError(f"the limit {name} must be a number from 0 up, or None for no limit, not {most!r}")

    def check(self, limit: str, amount: float, subject: str) -> None:
        """Refuse `subject` if its `amount` is over the field named `limit`."""
        most = getattr(self, limit)
        if most is not None and amount > most:
            raise LimitError(
                f"{subject} needs {amount:,}, over the limit {limit}={most:,}; "
                f"if the model is trusted, pass limits=flatlite.Limits({limit}=...)"
            )
