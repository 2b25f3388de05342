"""Loading a model: from its outline in the disk cache if it has been loaded before, and otherwise from its bytes.

An outline is stored only once the whole file has passed the reader's checks. Its key has the file's hash and the
limits, so a damaged file or a lower limit finds none, and meets those checks as it is loaded.
"""

import pickle
from collections.abc import Collection
from functools import cache

from flatlite.base.limits import Limits
from flatlite.interpreter.compilation.cache_keys import key_of
from flatlite.jit import disk_cache
from flatlite.schema.model import Model
from flatlite.schema.outline import Outline, outline_of
from flatlite.schema.source import ModelSource


def read_whole(source: ModelSource, limits: Limits, replaced_ops: Collection[str] = ()) -> Model:
    """Read and check all of a model. `replaced_ops` names the ops that a user gives."""
    from flatlite.interpreter.prepare.output_types import with_output_types
    from flatlite.schema.reader import read_model

    return with_output_types(read_model(source.data, limits), replaced_ops)


def read_lazily(source: ModelSource, limits: Limits) -> Model:
    """What `read_whole` gives, but if the cache has the outline, the rest is read only once something asks for it."""
    if not source.may_cache:
        return read_whole(source, limits)
    key = key_of("outline", source.digest, limits)
    entry = disk_cache.read(key)
    if entry is None:
        model = read_whole(source, limits)
        source.verify()
        if source.may_cache:
            disk_cache.write(key, pickle.dumps(outline_of(model), protocol=5))  # which keeps arrays read-only
        return model

    @cache
    def whole() -> Model:
        source.check()  # a mapped file may have changed since it was loaded
        model = read_whole(source, limits)
        source.verify()
        return model

    outline: Outline = pickle.loads(entry)
    return outline.model(source.data, whole)
