"""Describe generated pairs, uncovered sections and stale cases."""

from collections import Counter
from collections.abc import Callable

from bot.reports.wording.quantities import MAX_EXCERPT_LENGTH, SEPARATOR, format_cost, format_excerpt
from evaluators.catalogue import translate
from evaluators.core.cases import Case
from evaluators.models.prices import Price, TokenCounts
lazy from bot.operations.records import Draft, Generation, StaleCase
lazy from evaluators.generation.cases import is_case_edited
lazy from evaluators.generation.coverage import Coverage
lazy from evaluators.generation.pairs import Pair

MAX_LISTED_GAPS = 5


def describe_generation(generation: Generation, get_price: Callable[[str], Price | None]) -> list[str]:
    request, usage, kept_count = generation.request, generation.usage, len(generation.kept_drafts)
    draft_count = len(generation.drafts)
    lines = [translate("generate.counts", count=draft_count, kept=kept_count, dropped=draft_count - kept_count)]
    kinds = Counter(draft.pair.kind for draft in generation.kept_drafts)
    if kinds.keys() - {"direct"}:
        lines.append(SEPARATOR.join(f"{translate(f'kind.{kind}')} {count:,}" for kind, count in kinds.most_common()))
    flaws = Counter(draft.flaw for draft in generation.drafts if draft.flaw)
    for flaw, count in flaws.most_common():
        lines.append(translate("generate.flaw", count=count, why=translate(f"flaw.{flaw}")))
    lines += _explain_shortfall(generation)
    if not request.writer:
        return [*lines, translate("generate.extracted"), *map(str, request.notes)]
    price = get_price(request.writer)
    usage_parts = [
        translate("generate.written", writer=request.writer),
        translate("summary.calls", count=usage.calls),
        translate("summary.tokens", tokens=usage.input_tokens + usage.output_tokens),
        format_cost(price.compute_cost(TokenCounts(usage.input_tokens, usage.output_tokens)) if price else None),
    ]
    return [*lines, SEPARATOR.join(usage_parts), *map(str, request.notes)]


def describe_refusals(generation: Generation) -> list[str]:
    """Return a sentence with the server's error, if it refused any passage."""
    cause = next(iter(generation.refusals.values()), None)
    return [translate("generate.refused", count=len(generation.refusals), cause=cause)] if cause else []


def _explain_shortfall(generation: Generation) -> list[str]:
    """Explain why there are fewer pairs than requested, and what the server refused."""
    request = generation.request
    if not generation.is_finished:
        return [translate("generate.unfinished", wanted=request.count), *describe_refusals(generation)]
    if generation.refusals or generation.passed_count >= request.count:
        return describe_refusals(generation)
    if request.only is not None:
        return [translate("generate.gaps_remain" if request.writer else "generate.gaps_need_model")]
    if not request.writer and not generation.drafts:
        return [translate("generate.needs_model" if "direct" in request.kinds else "generate.needs_table")]
    is_exhausted = request.writer and len(generation.recent_drafts) >= request.max_attempts
    code = "generate.out_of_tries" if is_exhausted else "generate.short"
    return [translate(code, wanted=request.count, tries=request.max_attempts)]


def explain_dropped_draft(draft: Draft) -> str:
    reason = translate("generate.dropped", why=translate(f"flaw.{draft.flaw}"))
    return f"{reason} ({format_excerpt(draft.evidence, 150)})" if draft.evidence else reason


def list_pair_turns(pair: Pair) -> list[tuple[str, str]]:
    """Return each question of a pair, with what is expected in reply."""
    first = pair.question, translate("row.decline") if pair.kind == "unanswerable" else pair.reference
    return [first, (pair.follow_up, pair.follow_up_reference)] if pair.follow_up else [first]


def describe_coverage_gaps(coverage: Coverage) -> str:
    if not coverage.gaps:
        return translate("generate.covered", count=coverage.section_count)
    first, *others = list(coverage.gaps)[:MAX_LISTED_GAPS]
    file_prefix, gap_count = f"{first.partition(', ')[0]}, ", len(coverage.gaps)
    names = [format_excerpt(first, 80), *(format_excerpt(source.removeprefix(file_prefix), 80) for source in others)]
    names += ["…"] if gap_count > MAX_LISTED_GAPS else []
    return translate("generate.gaps", count=gap_count, sections=coverage.section_count, names=SEPARATOR.join(names))


def describe_renewal(stale: StaleCase) -> str:
    old, new = _format_reference(stale.case), _format_reference(stale.renewed or stale.case)
    code = "stale.no_reference" if stale.basis else "stale.not_yet_asked"
    if stale.renewed:
        code = "stale.same_reference" if new == old else "stale.new_reference"
    # Long references are shown from just before their first difference.
    if new != old and max(len(old), len(new)) > MAX_EXCERPT_LENGTH:
        prefix_length = next(index for index in range(len(old) + 1) if old[index : index + 1] != new[index : index + 1])
        start = prefix_length - MAX_EXCERPT_LENGTH // 4
        old, new = (f"…{text[start:]}" if start > 0 else text for text in (old, new))
    sentences = [translate(code, old=format_excerpt(old), new=format_excerpt(new))]
    if stale.renewed and stale.renewed.question != stale.case.question:
        sentences.insert(0, translate("stale.new_question", question=format_excerpt(stale.renewed.question or "")))
    return " ".join([*sentences, translate("stale.edited")] if is_case_edited(stale.case) else sentences)


def _format_reference(case: Case) -> str:
    return translate("row.decline") if case.should_decline else " / ".join(case.references)
