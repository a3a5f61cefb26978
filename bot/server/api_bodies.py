"""The request bodies that the runs API shares with `gradebot evaluate --server`."""

from pydantic import Base64Bytes, BaseModel

from bot.operations.comparisons.gates import Gate
from bot.operations.runs.options import RunOptions
from evaluators.datasets.grids import ReadOptions


class ApiRunOptions(RunOptions, frozen=True):
    # The channel to report in, by default the suite's.
    channel: str = ""


class UploadedFile(BaseModel):
    """The fields of `Upload` that an API caller may set."""

    name: str
    data: Base64Bytes
    columns: dict[str, str] = {}
    save_as: str | None = None
    options: ReadOptions = ReadOptions()
    replaces: bool = False


class StartRunBody(BaseModel):
    """The body of `POST /api/runs`."""

    options: ApiRunOptions
    file: UploadedFile | None = None
    dataset: str = ""
    gate: Gate = Gate()
