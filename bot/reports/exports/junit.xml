<?xml version="1.0" encoding="UTF-8"?>
{% set failures = wording.list_failures(summary, include_alerts=true) %}
{% set tallies = summary.tallies.values() | list %}
{% set counts %}tests="{{ summary.run.version.case_count * tallies | length + summary.skipped_count + failures | length }}" failures="{{ tallies | sum(attribute='failed') + failures | length }}" errors="{{ tallies | sum(attribute='ungraded') + tallies | sum(attribute='undecided') + summary.skipped_count }}" skipped="{{ tallies | sum(attribute='not_applicable') }}" time="{{ '%.3f' % summary.run.seconds }}"{% endset %}
<testsuites {{ counts }}>
  <testsuite name="{{ wording.get_run_title(summary.run) }}" timestamp="{{ summary.run.created_at }}" {{ counts }}>
{% for failure in failures %}
    <testcase classname="verdict" name="{{ failure.kind }}">
      <failure type="{{ failure.kind }}" message="{{ failure.title }}: {{ failure.reasons | join(' ') }}">{{ failure.reasons | join("\n") }}</failure>
    </testcase>
{% endfor %}
{% for graded in rows %}
{% for result in graded.results %}
    <testcase classname="{{ result.evaluator }}" name="{{ graded.row.case.id }} {{ (graded.row.case.question or '') | truncate(120) }}">
{% if result.outcome == "not_applicable" %}
      <skipped message="{{ result.grade.reasoning }}"/>
{% elif result.outcome != "passed" %}
{% set tag = "failure" if result.outcome == "failed" else "error" %}
      <{{ tag }} type="{{ result.outcome }}" message="{{ result.grade.reasoning }}">{{ translate("row.number", row=graded.row.number) }}
{% for label, text in wording.list_row_fields(graded.row) %}
{{ label }}: {{ text }}
{% endfor %}
      </{{ tag }}>
{% endif %}
    </testcase>
{% endfor %}
{% endfor %}
{% for row in skipped %}
    <testcase classname="skipped" name="{{ translate('row.number', row=row.number) }}"><error type="unreadable" message="{{ row.cause }}"/></testcase>
{% endfor %}
  </testsuite>
</testsuites>
