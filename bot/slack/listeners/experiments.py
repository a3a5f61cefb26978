"""The buttons under an experiment's standings."""

from bot.operations.experiments import experiments, variant_ranking
from bot.slack.jobs import experiment
from bot.slack.jobs.export import ExportJob
from bot.slack.router import SlackRequest, route
from evaluators.catalogue import translate


@route("action", "(more_)?disagreements")
async def show_disagreements(request: SlackRequest) -> None:
    start, *run_ids = request.ids
    ranking = await variant_ranking.rank_runs_or_experiment(request.context, run_ids)
    await request.reply(await experiment.load_disagreements_view(request.context, ranking, run_ids, start))


@route("action", "experiment_file")
async def export_experiment(request: SlackRequest) -> None:
    _, *run_ids = request.ids
    await request.submit_job(ExportJob(format="html", variants=run_ids))


@route("action", r"adopt_variant_\d+")
async def adopt_variant(request: SlackRequest) -> None:
    suite_id, run_id, *run_ids = request.ids
    if change := await experiments.adopt_variant(request.context, suite_id, run_id):
        text = translate("experiment.adopted", suite=change.suite, target=change.after, before=change.before or "–")
        await request.announce(text)
    # The message says which target the suite asks, and offers the others.
    ranking = await variant_ranking.rank_runs_or_experiment(request.context, run_ids)
    view = await experiment.load_standings_view(request.context, ranking, run_ids)
    if message := request.body.get("message"):
        await request.bot.sender.update(request.dest.channel, message["ts"], view)
    else:
        await request.reply(view, replace=True)
