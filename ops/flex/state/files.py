"""Refused, since a model chooses no file. That happens only if they run, so their model's other signatures work."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from flatlite.base.errors import OpError
from flatlite.ops.contract import Formula, Prepared, Spec
from flatlite.ops.registry import foreign_op


def _refused(advice: str, *_: Spec | None, outputs: Sequence[Spec]) -> Prepared:
    def run(*_: Any, state: Any) -> NoReturn:
        raise OpError(f"a model may not open files. {advice}")

    # State keeps it from being folded. Being dynamic keeps its outputs' made-up shapes from their variables.
    return Prepared(Formula(run), outputs, state=[Spec(())], dynamic=True)


foreign_op("FlexSaveV2", "FlexRestoreV2", "FlexMergeV2Checkpoints", "FlexShardedFilename")(
    partial(
        _refused,
        "This kind of checkpoint is several files, with names that the caller did not give. "
        "Convert the model again with tf.raw_ops.Save and tf.raw_ops.Restore, or call Interpreter.save(path)",
    )
)
foreign_op("FlexReadFile", "FlexWriteFile", "FlexMatchingFiles", "FlexImmutableConst")(
    partial(_refused, "Read or write the file in Python, and let the model take or give its contents")
)
foreign_op("FlexInitializeTableFromTextFileV2")(
    partial(_refused, "Convert it again with the vocabulary as a list, in place of a file's name")
)
