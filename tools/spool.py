"""An array that grows on disk, so that a long stream's results take no more memory than a short one's."""

import os
import shutil
from typing import IO

import numpy as np

from flatlite.base.arrays import Array, Shape


class SpooledArray:
    """The results of a stream's steps for one output, in a temporary file. All have the shape and type of the first.

    They are joined on their batch axis of 1 if they have one, or else on a new axis.
    """

    def __init__(self, file: IO[bytes], first: Array) -> None:
        self.step_shape = first.shape
        self._dtype = first.dtype
        self._step_bytes = first.nbytes
        self._file = file
        self._strings: list[Array] = []  # whose width in a NumPy file is not known until the last

    def append(self, array: Array) -> None:
        if self._dtype.hasobject:
            self._strings.append(array)
        else:
            self._file.write(array.tobytes())

    def write_npy(self, file: IO[bytes], steps: int) -> None:
        """Write the first `steps` as an .npy file. A signal may have cut a later one short."""
        if self._dtype.hasobject:
            np.save(file, self.load(steps).astype(bytes), allow_pickle=False)
            return
        description = np.lib.format.dtype_to_descr(self._dtype)
        header = {"descr": description, "fortran_order": False, "shape": self._shape(steps)}
        np.lib.format.write_array_header_1_0(file, header)
        self._rewind(steps)
        shutil.copyfileobj(self._file, file)

    def load(self, steps: int) -> Array:
        """The first `steps`, in memory."""
        if self._dtype.hasobject:
            return np.stack(self._strings[:steps]).reshape(self._shape(steps))
        self._rewind(steps)
        return np.frombuffer(self._file.read(), self._dtype).reshape(self._shape(steps))

    def _shape(self, steps: int) -> Shape:
        has_batch_axis = self.step_shape[:1] == (1,)
        return steps, *(self.step_shape[1:] if has_batch_axis else self.step_shape)

    def _rewind(self, steps: int) -> None:
        self._file.truncate(steps * self._step_bytes)
        self._file.seek(0, os.SEEK_SET)
