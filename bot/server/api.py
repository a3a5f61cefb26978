"""The server's HTTP routes: the health check and, if a token is set, the runs API and trace ingestion."""

import asyncio
import hmac
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from bot.operations.comparisons.gates import Gate
from bot.operations.datasets.datasets import validate_name
from bot.operations.experiments.evaluation import create_run, find_suite_channel
from bot.operations.records import ACTIVE_STATUSES, RunStatus
from bot.operations.reports.reports import load_run_report
from bot.operations.runs import history
from bot.operations.runs.importing import import_graded_run
from bot.operations.runs.targets import resolve_target_model
from bot.operations.runs.uploads import Upload
from bot.operations.runtime import access
from bot.operations.runtime.context import Context
from bot.operations.runtime.health import is_database_readable
from bot.operations.runtime.jobs import JobRunner
from bot.operations.suites.reporting import GradeAndReportJob
from bot.reports import wording
from bot.reports.export import RUN_FORMATS, export_run
from bot.reports.exports.summaries import serialize_report
from bot.server.api_bodies import ApiRunOptions, StartRunBody
from bot.server.traces import TraceRoute
from evaluators import InputError
from evaluators.catalogue import translate
from evaluators.datasets.columns import AmbiguousColumnsError
from evaluators.datasets.rows import SkippedRow
from evaluators.redaction import redact_output
from evaluators.version import VERSION, VERSION_HEADER, require_same_version

MAX_BODY_BYTES = 200 * 2**20

# Raises `InputError` if reports cannot be posted in the channel.
type ChannelValidator = Callable[[str], Awaitable[None]]


class _CheckOptions(BaseModel):
    """Any other key is an option of the evaluator."""

    model_config = ConfigDict(extra="allow")

    kind: str
    min_pass_rate: float | None = Field(None, ge=0, le=1)
    alert: bool = True
    strict: bool | None = None


class _ResultsBody(BaseModel):
    """A run that the library graded, in its saved format."""

    options: ApiRunOptions
    checks: dict[str, _CheckOptions] = Field(min_length=1)
    data: Base64Bytes
    skipped_rows: list[SkippedRow] = []


def create_application(
    context: Context,
    jobs: JobRunner,
    validate_channel: ChannelValidator | None = None,
    is_connected: Callable[[], Awaitable[bool]] | None = None,
) -> web.Application:
    """Return the routes. Without Slack there is no `validate_channel`, and a run needs no channel."""

    async def get_health(request: web.Request) -> web.Response:
        checks = {"slack": await is_connected()} if is_connected else {}
        checks["database"] = await is_database_readable(context)
        return web.json_response({"ok": all(checks.values()), **checks}, status=200 if all(checks.values()) else 503)

    app = web.Application()
    app.router.add_get("/health", get_health)
    if context.settings.api_token:
        app.add_subapp("/api", _RunsApi(context, jobs, validate_channel).create_subapp())
    if context.settings.api_token or context.settings.trace_token:
        app.router.add_post("/v1/traces", TraceRoute(context).handle)
    return app


class _RunsApi:
    """A caller with the API token has operator permissions."""

    def __init__(self, context: Context, jobs: JobRunner, validate_channel: ChannelValidator | None) -> None:
        self._context = context
        self._jobs = jobs
        self._validate_channel = validate_channel

    def create_subapp(self) -> web.Application:
        @web.middleware
        async def authorise_and_handle(request: web.Request, handler: Handler) -> web.StreamResponse:
            header = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(header, f"Bearer {self._context.settings.api_token}".encode()):
                raise web.HTTPUnauthorized
            try:
                require_same_version(request.headers.get(VERSION_HEADER), VERSION)
                return await handler(request)
            except AmbiguousColumnsError as error:
                message = wording.format_error_with_flags(error)
            except InputError as error:
                message = str(error)
            except ValidationError as error:
                detail = error.errors()[0]
                message = translate("error.api_request", field=".".join(map(str, detail["loc"])), reason=detail["msg"])
            return web.json_response({"error": redact_output(message)}, status=400, headers={VERSION_HEADER: VERSION})

        app = web.Application(middlewares=[authorise_and_handle])
        app.router.add_post("/runs", self._start_run)
        app.router.add_post("/results", self._import_results)
        app.router.add_get(r"/runs/{run:\d{1,18}}", self._get_run_state)
        app.router.add_get(rf"/runs/{{run:\d{{1,18}}}}/{{kind:{'|'.join(RUN_FORMATS)}}}", self._get_export)
        return app

    async def _start_run(self, request: web.Request) -> web.Response:
        body = StartRunBody.model_validate_json(await _read_body(request))
        context = await self._get_channel_context(body.options)
        if body.options.to_request().is_experiment:
            raise InputError("experiment.not_on_server")
        if body.options.target:
            # This rejects a target with several variants, which `create_run` would expand into an experiment.
            resolve_target_model(context, body.options.target)
        cases = Upload(**dict(body.file)) if body.file else body.dataset
        run = await create_run(context, body.options, cases, gate=body.gate)
        return await self._submit_job(context, run.id)

    async def _import_results(self, request: web.Request) -> web.Response:
        body = _ResultsBody.model_validate_json(await _read_body(request))
        context = await self._get_channel_context(body.options)
        checks = {name: check.model_dump() for name, check in body.checks.items()}
        run = await import_graded_run(context, body.options, checks, body.data, body.skipped_rows)
        return await self._submit_job(context, run.id)

    async def _submit_job(self, context: Context, run_id: int) -> web.Response:
        await self._jobs.submit(context, f"api run {run_id}", GradeAndReportJob(run=run_id))
        return web.json_response({"run": run_id}, status=202)

    async def _get_channel_context(self, options: ApiRunOptions) -> Context:
        name = validate_name(options.suite or "")
        channel = options.channel or await find_suite_channel(self._context, name)
        if self._validate_channel and not channel:
            raise InputError("error.suite_homeless", name=name)
        if not access.is_channel_allowed(self._context.settings, channel):
            raise InputError("error.channel_not_allowed")
        if self._validate_channel:
            await self._validate_channel(channel)
        return self._context.with_channel(channel)

    async def _get_run_state(self, request: web.Request) -> web.Response:
        summary = await history.summarise_run(self._context, int(request.match_info["run"]))
        is_uncompared = summary.run.status is RunStatus.FINISHED and not summary.comparison
        if is_uncompared or summary.run.status in (RunStatus.WAITING, RunStatus.INTERRUPTED, *ACTIVE_STATUSES):
            return web.json_response({"done": False})
        summary = await load_run_report(self._context, summary, gate=_parse_gate(request))
        lines = [wording.format_headline(summary), wording.explain_unfinished_run(summary)]
        text = "\n".join(filter(None, [*lines, *wording.list_details(summary), wording.format_footer(summary)]))
        return web.json_response(redact_output({"done": True, "summary": serialize_report(summary), "text": text}))

    async def _get_export(self, request: web.Request) -> web.Response:
        summary = await history.summarise_run(self._context, int(request.match_info["run"]))
        summary = await load_run_report(self._context, summary, gate=_parse_gate(request))
        with tempfile.TemporaryDirectory(prefix="gradebot-") as directory:
            path = Path(directory) / f"run.{request.match_info['kind']}"
            await export_run(self._context, summary, path)
            return web.Response(body=await asyncio.to_thread(path.read_bytes))


def _parse_gate(request: web.Request) -> Gate:
    return TypeAdapter(Gate).validate_json(request.query.get("gate", "{}"))


async def _read_body(request: web.Request) -> bytes:
    """Read the body with a raised size limit, which only authenticated callers get."""
    return await request.clone(client_max_size=MAX_BODY_BYTES).read()
