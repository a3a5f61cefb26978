"""Server logging: one JSON object per line, with secrets redacted."""

import json
import logging
import re
from datetime import UTC, datetime

from evaluators.redaction import redact_output

# Slack tokens, Socket Mode URLs and response URLs, all of which are credentials.
_SLACK_SECRETS = re.compile(r"\bx(?:ox[a-z]|app)-[\w-]+|wss?://\S+|https://hooks\.\S+")
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "taskName"}


class JsonLogFormatter(logging.Formatter):
    """Redacts secrets here and not at each logging call, because libraries log too."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _STANDARD_ATTRIBUTES},
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps({key: _redact_field(value) for key, value in entry.items()}, ensure_ascii=False)


def start_logging(level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLogFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("bot").setLevel(level)


def _redact_field(value: object) -> object:
    if isinstance(value, str):
        return _SLACK_SECRETS.sub("[secret]", redact_output(value))
    return redact_output(json.loads(json.dumps(value, default=str)))
