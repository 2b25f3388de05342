"""Reading all the arrays of an INPUT at once, in any format but a picture or sound."""

from collections.abc import Sequence

from flatlite.data.conversion import Numbers
from flatlite.data.numpy_files import load_numpy
from flatlite.data.ports import Port
from flatlite.data.records import joined, open_records
from flatlite.data.sources import Source, from_bytes, match_keys


def read_arrays(kind: str, source: Source, port: Port, others: Sequence[Port], notes: list[str]) -> dict[Port, Numbers]:
    """Read the array for `port` from a source in the format `kind`.

    A file that names its arrays may fill `others` instead, or as well.
    """
    ports = [port, *(other for other in others if other is not port)]
    if kind == "bin":
        return {port: from_bytes(source.content(), port)}
    if kind in ("npy", "npz"):
        arrays = load_numpy(source)
        keys = match_keys(list(arrays), ports)
        return {target: Numbers(arrays[key]) for target, key in keys.items()}
    return joined(open_records(kind, source.opener(), ports, notes))
