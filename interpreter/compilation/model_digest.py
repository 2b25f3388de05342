"""Finding the digest of a mapped model file, which has to be known before the file is parsed."""

from flatlite.base.digests import digest_of
from flatlite.schema.source import MappedSource, ModelSource

MAX_HASHED_BYTES = 2**26  # hashing this much takes about a tenth of a warm start


def pin_digest(source: ModelSource) -> None:
    """Fix `source.digest` now, if the model's bytes could change later.

    A very large file is hashed once, and its digest is then cached under its stamp, where the system can give one.
    """
    if not isinstance(source, MappedSource):
        return
    source.watch()
    if len(source.data) <= MAX_HASHED_BYTES or not source.may_cache:
        source.digest = source.hash_contents()
        return
    from flatlite.jit import disk_cache

    stamp = source.stamp()
    if stamp and (known := disk_cache.read(_key(stamp))):
        source.digest = known.hex()
        source.verified_stamp = stamp
        return
    source.digest = source.hash_contents()
    if source.verified_stamp:
        disk_cache.write(_key(source.verified_stamp), bytes.fromhex(source.digest))


def _key(stamp: str) -> str:
    return digest_of(f"digest of the flushed file {stamp}")
