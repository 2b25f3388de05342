"""Finding a delegate by name."""

import inspect
from collections.abc import Callable

from flatlite.base.errors import ArgumentTypeError, DelegateError, FlatliteError
from flatlite.interpreter.delegates.contract import Delegate

ENTRY_POINTS = "flatlite.delegates"


def find_delegate(request: str) -> Delegate:
    """Make the delegate that "NAME" or "NAME:OPTION" asks for, such as "onnxruntime:cuda".

    A package offers one through an entry point that names a class or function. That is given the option, if any.
    """
    if not isinstance(request, str):
        raise ArgumentTypeError(f"a delegate's name must be a string, not {type(request).__name__}")
    name, has_option, option = request.partition(":")
    arguments = [option] if has_option else []
    try:
        make = _maker(name)
        try:
            inspect.signature(make).bind(*arguments)
        except TypeError:
            problem = "takes no option" if has_option else f"needs an option: write {name}:OPTION"
            raise DelegateError(f"the delegate {name!r} {problem}") from None
        delegate = make(*arguments)
    except FlatliteError:
        raise
    except Exception as error:
        raise DelegateError(f"the delegate {name!r} failed to load: {type(error).__name__}: {error}") from error
    if not isinstance(delegate, Delegate):
        raise DelegateError(f"the entry point {name!r} gave {type(delegate).__name__}, expected a Delegate")
    return delegate


def _maker(name: str) -> Callable[..., object]:
    """The class or function that makes the delegate of that name."""
    if name == "onnxruntime":
        from flatlite.interpreter.delegates.onnxruntime import OnnxRuntime

        return OnnxRuntime

    from importlib.metadata import entry_points  # slow to import

    offered = entry_points(group=ENTRY_POINTS)
    if name not in offered.names:
        raise DelegateError(f"there is no delegate {name!r}, only {', '.join(sorted({'onnxruntime', *offered.names}))}")
    make: Callable[..., object] = offered[name].load()
    return make
