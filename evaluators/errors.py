"""The exception classes that callers handle."""

from evaluators.catalogue import Notice


class CodedError(Exception):
    """An error whose message is a `Notice`, given whole or as its code and parameters."""

    def __init__(self, code: str | Notice, /, **parameters: object) -> None:
        self.notice = code if isinstance(code, Notice) else Notice(code, **parameters)
        super().__init__(self.notice)


class InputError(CodedError, ValueError):
    """The input is invalid, so a retry cannot succeed."""


class ModelError(CodedError):
    """A request to the model's server failed."""


class NoReply(ModelError):
    """One request exhausted its retries on timeouts or server errors. Other requests may still succeed."""


class EndpointDown(ModelError):
    """No request can succeed: the key is wrong, the model is unknown, the quota is spent or the server is down."""


class SinkError(Exception):
    """A run's results cannot be stored or read. That ends the run, whereas any other error affects one row."""
