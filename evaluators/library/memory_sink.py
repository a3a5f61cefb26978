"""The library's in-memory `ResultSink`, and its optional on-disk cache of model replies."""

import tempfile
from collections.abc import AsyncIterator, Iterable, Sequence
from pathlib import Path

from evaluators.catalogue import Notice
from evaluators.core.cases import Row
from evaluators.core.grades import Grade
from evaluators.core.trace import Trace
from evaluators.datasets.turns import group_by_conversation
from evaluators.errors import SinkError
from evaluators.models.config import ModelConfig
from evaluators.models.prices import Price
from evaluators.models.session import Models
from evaluators.running.sink import GradeBatch
from evaluators.running.state import RunState
lazy from evaluators.models.endpoint import Endpoint


class DirectoryCache:
    """Stores one file per reply, so that several processes can share the directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        directory.mkdir(parents=True, exist_ok=True)

    def get(self, key: str) -> bytes | None:
        path = self._directory / key
        return path.read_bytes() if path.is_file() else None

    def put(self, key: str, value: bytes) -> None:
        try:
            with tempfile.NamedTemporaryFile(dir=self._directory, delete=False) as file:
                file.write(value)
            Path(file.name).replace(self._directory / key)
        except OSError as error:
            raise SinkError(str(error)) from error


class MemorySink:
    def __init__(
        self, rows: Iterable[Row], checks: Iterable[str], state: RunState, cache: DirectoryCache | None
    ) -> None:
        self.rows = {row.number: row for row in rows}
        self.grades: dict[str, dict[int, Grade]] = {name: {} for name in checks}
        self._state = state
        self._cache = cache
        self._endpoint: Endpoint | None = None
        self._sessions: list[Models] = []

    @property
    def warnings(self) -> list[Notice]:
        return list(dict.fromkeys(warning for session in self._sessions for warning in session.warnings))

    async def iter_unanswered(self) -> AsyncIterator[list[list[Row]]]:
        yield group_by_conversation(self.rows.values())

    async def iter_ungraded(self, checks: Sequence[str]) -> AsyncIterator[list[Row]]:
        yield [row for number, row in self.rows.items() if any(number not in self.grades[name] for name in checks)]

    async def save_answer(self, row: Row, trace: Trace | None) -> None:
        self.rows[row.number] = row

    async def save_grades(self, *batches: GradeBatch) -> None:
        for batch in batches:
            self.grades[batch.check].update(zip(batch.rows, batch.grades, strict=True))

    async def has_answers(self) -> bool:
        return any(row.answer.prediction is not None for row in self.rows.values())

    async def has_verdicts(self, check: str) -> bool:
        return any(grade.passed is not None for grade in self.grades[check].values())

    async def get_price(self, model: str) -> Price | None:
        """Return None, because a function target's model requests are not visible."""
        return None

    def open_model_session(self, config: ModelConfig, for_target: bool = False) -> Models:
        self._endpoint = self._endpoint or Endpoint(config)
        self._sessions.append(Models(self._endpoint, config, self._cache, False, self._state.halt))
        return self._sessions[-1]

    async def close(self) -> None:
        if self._endpoint:
            await self._endpoint.close()
