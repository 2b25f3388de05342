"""flatlite's errors. Each is also the built-in error that LiteRT raises in the same place."""


class FlatliteError(Exception):
    """The base of every error that flatlite raises on purpose."""


class ModelError(FlatliteError, ValueError):
    """The file is missing, is not a model, or is damaged."""


class ArgumentError(FlatliteError, ValueError):
    """A call was given a wrong value, such as an array of the wrong shape or dtype."""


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
