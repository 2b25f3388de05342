"""Installs the aliases in a child process. `install_aliases` puts this folder on PYTHONPATH, so Python runs it first.

Any Python that a program starts runs this file, so its syntax suits old ones too.
"""

import os
import sys

folder = os.path.dirname(__file__)
# With this folder off the path, the import at the end finds the `sitecustomize` that this one hides.
sys.path[:] = [entry for entry in sys.path if entry != folder]

# Only the Python that set the variable, in the same environment, is known to be able to import flatlite.
this_python = str(sys.hexversion) + os.pathsep + os.path.realpath(sys.prefix)
if os.environ.get("FLATLITE_ALIASES") == this_python:
    from importlib.machinery import SourceFileLoader

    # By its path, since an import would load all of flatlite into a process that may never use it.
    name = "flatlite.compat.aliases"
    path = os.path.join(os.path.dirname(folder), "aliases.py")
    if name not in sys.modules:
        aliases = type(sys)(name)  # an empty module, without importing `types`
        sys.modules[name] = aliases
        aliases.__file__ = path
        SourceFileLoader(name, path).exec_module(aliases)
        aliases.install_aliases()

# The module that this one hides takes its place. If there is none, Python ignores the error, as it always does.
del sys.modules["sitecustomize"]
__import__("sitecustomize")
