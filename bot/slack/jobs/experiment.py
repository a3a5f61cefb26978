"""Show an experiment's standings in a job's message, with the disagreements in the thread."""

from collections.abc import Sequence
from functools import partial

from bot.operations.experiments import experiments, variant_ranking
from bot.operations.experiments.variant_ranking import VariantRanking
from bot.operations.runtime.context import Context
from bot.reports.export import export_experiment
from bot.slack.jobs.attachments import Attachment, send_file
from bot.slack.jobs.base import SlackJob
from bot.slack.views import experiments as views
from bot.slack.views.blocks import SlackMessage, build_message
from evaluators.catalogue import translate


async def post_ranking(job: SlackJob, ranking: VariantRanking, run_id: int) -> None:
    await job.show(await load_standings_view(job.context, ranking, [run_id], job.ticket))
    if ranking.disagreements:
        view = await load_disagreements_view(job.context, ranking, [run_id], 0)
        await job.post_reply(f"disagreements {job.turn}", view)
    if any(tally.graded for variant in ranking.variants for tally in variant.tallies.values()):
        await send_experiment_file(job, f"file {job.turn}", ranking, [run_id])


async def load_standings_view(
    context: Context, ranking: VariantRanking, run_ids: Sequence[int], ticket: str | None = None
) -> SlackMessage:
    suite = await experiments.find_adopting_suite(context, ranking.variants[0].run)
    return views.render_standings(ranking, suite, run_ids, ticket)


async def load_disagreements_view(
    context: Context, ranking: VariantRanking, run_ids: Sequence[int], start: int
) -> SlackMessage:
    cases = ranking.disagreements[start : start + views.get_page_size(ranking)]
    page = [await variant_ranking.load_variant_answers(context, ranking, case) for case in cases]
    if not page:
        return build_message(translate("review.none_left"))
    return views.render_disagreements(ranking, page, start, run_ids)


async def send_experiment_file(job: SlackJob, step: str, ranking: VariantRanking, run_ids: Sequence[int]) -> None:
    name = f"variants-{ranking.variants[0].run.id}.html"
    command = translate("attachment.by_command", command=f"gradebot compare {' '.join(map(str, run_ids))} -o {name}")
    file = Attachment(name, partial(export_experiment, job.context, ranking), translate("experiment.file"), command)
    await send_file(job, step, file, any(variant.run.request.private for variant in ranking.variants))
