"""What the JIT raises when LLVM refuses a kernel."""

from flatlite.base.errors import DelegateError


class CompileError(DelegateError):
    """LLVM could not compile a kernel. `position` tells which, among those that the caller asked for."""

    def __init__(self, reason: str, position: int = 0) -> None:
        super().__init__(reason)
        self.position = position
