"""flatlite's errors. Each is also the built-in error that LiteRT raises in the same place."""


class FlatliteError(Exception):
    """The base of every error that flatlite raises on purpose."""


class ModelError(FlatliteError, ValueError):
    """The file is missing, is not a model, or is damaged."""


class ArgumentError(FlatliteError, ValueError):
    """A call was given a wrong value, such as an array of the wrong shape or dtype."""


class MissingSettingError(ArgumentError):
    """A model's file does not say how its data is prepared, so the user must. No other data would fare better."""


class UnknownRangeError(MissingSettingError):
    """Nothing tells the range of an input's pixels. `trials` has a line on what each usual range would give."""

    def __init__(self, headline: str, input_index: int, trials: tuple[str, ...] = ()) -> None:
        super().__init__(headline, input_index, trials)  # all of them, so that it pickles
        self.headline = headline
        self.input_index = input_index  # of its tensor
        self.trials = trials

    def __str__(self) -> str:
        return "\n".join([self.headline, *self.trials])


class ArgumentTypeError(FlatliteError, TypeError):
    """A call was given the wrong kind of object."""


class StateError(FlatliteError, RuntimeError):
    """The interpreter cannot do this now, as when `invoke` comes before `allocate_tensors`."""


class OpError(FlatliteError, RuntimeError):
    """An op is missing, refuses its inputs or options, or failed while it ran."""


class DelegateError(FlatliteError, ValueError, RuntimeError):
    """A delegate or a CPU target cannot be used here."""


class LimitError(FlatliteError, ValueError, RuntimeError):
    """The model passes one of the `Limits`."""
