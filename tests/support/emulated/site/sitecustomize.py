"""`tests/platforms/as-cpu` has each Python process import this as it starts."""

import os
import sys

try:
    from tests.support import emulated

    emulated.pretend(os.environ["FLATLITE_AS_CPU"])
except Exception as error:  # Python would only warn, and run the command on the wrong target
    print(f"as-cpu: {error}", file=sys.stderr)
    os._exit(1)
