"""Loading the model that `prepare/leading_rows.py` derives from a signature, beside the model that it comes from.

The two share their delegates, and so one copy of the packed weights. The disk cache keeps the derived model's outline,
or the finding that there is none, so a warm start reads no op of either.
"""

import pickle
from collections.abc import Mapping
from functools import cache, partial

from flatlite.base.errors import ModelError, OpError
from flatlite.interpreter.compilation.cache_keys import key_of
from flatlite.interpreter.execute.loaded_model import LoadedModel
from flatlite.jit import disk_cache
from flatlite.schema.model import Model, Signature
from flatlite.schema.outline import outline_of


def load_shortened(
    loaded: LoadedModel, signature: Signature, axes: Mapping[str, int], count: int
) -> LoadedModel | None:
    """A model that runs a signature on only its first `count` rows, or None if that might change them.

    `axes` gives the axis of rows for each input that has one.
    """
    if loaded.user_ops:  # one may replace a builtin op
        return None
    derivation = repr(("leading rows", signature.key, list(signature.outputs), sorted(axes.items()), count))
    derive = cache(partial(_derive, loaded, signature, axes, count))
    source = loaded.source
    key = key_of(derivation, source.digest, loaded.limits, loaded.numerics) if source.may_cache else None

    if key and (entry := disk_cache.read(key)):
        outline = pickle.loads(entry)
        model = outline and outline.model(source.data, derive)
    else:
        model = derive()
        if model and not _has_declared_shapes(loaded.derived(model, derivation)):
            model = None
        source.verify()
        if key and source.may_cache:
            disk_cache.write(key, pickle.dumps(model and outline_of(model), protocol=5))
    return loaded.derived(model, derivation) if model else None


def _derive(loaded: LoadedModel, signature: Signature, axes: Mapping[str, int], count: int) -> Model | None:
    from flatlite.interpreter.prepare.leading_rows import with_leading_rows

    loaded.source.check()
    return with_leading_rows(loaded.model, signature, axes, count)


def _has_declared_shapes(derived: LoadedModel) -> bool:
    """Whether the ops give every tensor the shape that the derivation took it to have."""
    try:
        with derived.reading():
            graph = derived.prepare(0, {})
    except (ModelError, OpError):  # if the signature has the same fault, its own run reports that
        return False
    declared = derived.model.subgraphs[0].tensors
    return not graph.dynamic and all(spec.shape == declared[index].shape for index, spec in graph.tensors.items())
