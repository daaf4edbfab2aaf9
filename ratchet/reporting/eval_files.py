"""An evaluation as JUnit XML, Markdown and CSV. Text from cases and models stays text in each."""

import csv
import io
import os
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from ratchet.evalsets.running.evaluation import Evaluation
from ratchet.evalsets.running.report_rows import ReportRow
from ratchet.evalsets.running.result import EvalResult
from ratchet.evalsets.running.run_checks import STATUS
from ratchet.personal import disguise
from ratchet.reporting.amounts import between, percent
from ratchet.text import markdown_text, printable, shorten, spreadsheet_cell

_JUNIT_TAGS = {"failed": "failure", "errored": "error", "unscored": "skipped"}


def write(evaluation: Evaluation, files: Mapping[str, Path]) -> None:
    """Write each kind of file that has a path, and add to the job summary when in GitHub Actions."""
    result = evaluation.result()
    if path := files.get("junit"):
        path.write_bytes(_junit(evaluation).encode())
    if path := files.get("markdown"):
        path.write_bytes(_markdown(result).encode())
    if path := files.get("csv"):
        path.write_bytes(_csv(evaluation).encode("utf-8-sig"))  # the mark tells Excel that it is UTF-8
    if job_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(job_summary).open("ab") as file:
                file.write(_markdown(result).encode())
        except OSError as error:
            evaluation.notes.append(f"Cannot add to GITHUB_STEP_SUMMARY: {error.strerror}.")


def _in_order(evaluation: Evaluation) -> list[ReportRow]:
    position = {case.id: index for index, case in enumerate(evaluation.plan.cases)}
    rows = sorted(evaluation.tally.rows, key=lambda row: (position[row.case], row.repeat))
    return list(map(disguise, rows))


def _junit(evaluation: Evaluation) -> str:
    """One test for each episode. The gate's checks are the suite's properties."""

    def add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
        return ElementTree.SubElement(parent, tag, {k: printable(str(v)) for k, v in attributes.items()})

    summary, run = evaluation.tally.summary, evaluation.plan.run
    totals = {"tests": summary.episodes, "failures": summary.failed, "errors": summary.errored}
    root = ElementTree.Element("testsuites", {name: str(count) for name, count in totals.items()})
    seconds = sum(row.latency_ms or 0 for row in evaluation.tally.rows) / 1000
    suite = add(root, "testsuite", name=run.suite, **totals, skipped=summary.unscored, time=f"{seconds:.3f}")
    properties = add(suite, "properties")
    add(properties, "property", name="run_id", value=run.id)
    for check in evaluation.checks:
        add(properties, "property", name=check.name, value=f"{check.status}: {disguise(check.message)}")
    for row in _in_order(evaluation):
        name = f"{row.case}[{row.repeat}]" if run.meta["repeats"] > 1 else row.case
        test = add(
            suite, "testcase", classname=run.suite, name=name, time=f"{(row.latency_ms or 0) / 1000:.3f}"
        )
        if tag := _JUNIT_TAGS.get(row.outcome):
            detail = add(test, tag, message=row.reason or "There is nothing to score this case by.")
            detail.text = printable(f"Input: {row.input}\nOutput: {row.output}\nEpisode: {row.episode}")
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _markdown(result: EvalResult) -> str:
    rate = "n/a" if result.pass_rate is None else percent(result.pass_rate)
    interval = between(result.interval) or "n/a"
    unscored = result.pass_rate is None and not result.exit_status
    headline = "ran, but nothing was scored" if unscored else STATUS[result.exit_status]
    lines = [
        f"## Ratchet: {markdown_text(result.suite or '')} {headline}",
        "",
        "| Pass rate | 95% interval | Passed | Failed | Errored | Unscored | Run |",
        "|---|---|---|---|---|---|---|",
        f"| {rate} | {interval} | {result.passed} | {result.failed} | {result.errored} "
        f"| {result.unscored} | `{result.run_id}` |",
        "",
        *(f"- **{c.name}** {c.status}: {markdown_text(disguise(c.message))}" for c in result.checks),
        *(f"- {markdown_text(disguise(note))}" for note in result.notes),
    ]
    if result.cached:
        lines.append(f"- Replies from the cache: {result.cached:,}")
    if labels := result.classification:
        lines.append(f"- Accuracy {labels.accuracy:.1%}, macro F1 {labels.macro_f1:.3f}")
    if len(result.slices) > 1:
        lines += ["", "| Slice, the weakest first | Cases | Pass rate |", "|---|---|---|"]
        lines += [
            f"| {markdown_text(disguise(s.name))} | {s.cases} | {s.pass_rate:.1%} |"
            for s in result.slices[:50]
        ]
    if examples := result.examples["errored"] + result.examples["failed"]:
        lines += ["", "| Case | Outcome | Input | Why |", "|---|---|---|---|"]
        for row in examples:
            cells = disguise((row.case, row.outcome, row.input, row.reason))
            lines.append(f"| {' | '.join(markdown_text(shorten(cell, 200)) for cell in cells)} |")
        if more := result.failed + result.errored - len(examples):
            lines += ["", f"{more:,} more did not pass."]
    return "\n".join(lines) + "\n\n"


def _csv(evaluation: Evaluation) -> str:
    """One row for each episode."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(ReportRow._fields)
    writer.writerows(map(spreadsheet_cell, row) for row in _in_order(evaluation))
    return text.getvalue()
