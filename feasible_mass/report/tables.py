"""A run's scores as tables. Each function builds one, and sections leave out those with no rows."""

from dataclasses import replace
from pathlib import Path

from feasible_mass.core.records import CONSTRAINED, SERVED, ErrorKind, Kind
from feasible_mass.evaluate.scoring.dialogue import LAST_TURN
from feasible_mass.evaluate.scoring.intervals import Estimate
from feasible_mass.evaluate.scoring.results import (
    ArgumentScores,
    Cell,
    Coverage,
    DataSummary,
    Gain,
    Interaction,
    ModelRecord,
    RateName,
    Scores,
    ServedGain,
    StrategyContrast,
    Verdict,
)
from feasible_mass.evaluate.scoring.verdict import calls_right
from feasible_mass.report.table import (
    Entry,
    Number,
    Row,
    Rows,
    Table,
    estimate,
    number,
    percent,
    points,
    quantity,
    rate,
)

_PROMPTS = {"full": "full", "short": "short form", "none": "none: learned"}
_KINDS: dict[Kind, str] = {
    "call": "Call due %",
    "no_call": "None due %",
    "after_result": "After result %",
}
_RATES: dict[RateName, str] = {
    "validity": "Valid %",
    "accuracy": "Accurate %",
    "lenient_accuracy": "Lenient %",
    "cut": "Cut %",
    "false_calls": "False calls %",
    "missed_calls": "Missed calls %",
}
_CALL_ERRORS: dict[ErrorKind, str] = {
    "no_parse": "No parse",
    "cut": "Cut",
    "wrong_tool": "Wrong tool",
    "call_count": "Call count",
    "missing_argument": "Missing arg",
    "extra_argument": "Extra arg",
    "wrong_argument": "Wrong arg",
}
_ANSWER_ERRORS: dict[ErrorKind, str] = {
    "no_parse": "Invalid",
    "cut": "Cut",
    "wrong_answer": "Wrong answer",
}
_RARE_ERRORS: dict[ErrorKind, str] = {
    "bad_reply": "Bad reply",
    "false_statement": "False statement",
    "wrong_reply": "Wrong kind of reply",
    "wrong_question": "Wrong question",
    "no_prediction": "No prediction",
    "abstained": "Abstained",
}
_MASS = {"tax": "Tax", "mean_z": "Mean Z", "min_z": "Min Z", "overrides": "Overrides"}
_MASS |= {"reference_tax": "Reference tax", "rescued": "Rescued", "broken": "Broken"}
_SIGNALS = {"tax": "AUROC of tax", "log_p": "of log p", "distance": "of distance"}
_GAIN_LABELS = {
    "grammar_alone": "Grammar alone",
    "tuning_alone": "Tuning alone",
    "both": "Both",
    "both_over_grammar": "Both, over the grammar alone",
    "both_over_tuning": "Both, over tuning alone",
}
_RANKING_LABELS = {
    "both_over_grammar": "Constrained, against constrained",
    "tuning_alone": "Free, against free",
    "better_cells": "The better of each",
}
_CONVERSATIONS = {"whole": "Whole", "first": "First turns", "later": "Later turns"}
_CONVERSATIONS |= {"seen": "Turns in training", "unseen": "Other turns"}
_REPLIES = {"kind": "Right kind of turn", "true": "Nothing false", "asks": "Names what is missing"}
_MOST_TOOLS = 100  # with more, most tools have one example; results.json lists them all


def _names(cell: Cell, title: str = "Model") -> Row:
    return {title: cell.model, "Decoding": cell.decoding}


def _rates(cell: Cell, *names: RateName) -> Row:
    return {_RATES[name]: rate(cell, name) for name in names}


def _kinds(cell: Cell) -> Row:
    return {_KINDS[kind]: rate(own, "accuracy") for kind, own in cell.by_kind.items() if own.n}


def _f1(scores: ArgumentScores) -> Row:
    shares = {"Precision %": scores.precision, "Recall %": scores.recall, "F1 %": scores.f1}
    return {title: percent(share) for title, share in shares.items()}


def _share(found: Estimate | None) -> Number:
    return estimate(found, 100, ".1f", ".0f")


def summary_table(cells: list[Cell]) -> Table:
    """Return the one table that the terminal shows."""
    rows = []
    for cell in cells:
        accuracy = kinds if len(kinds := _kinds(cell)) > 1 else _rates(cell, "accuracy")
        rows.append(row := _names(cell) | _rates(cell, "validity") | accuracy)
        if whole := cell.conversations.get("whole"):
            row["Dialogues %"] = _share(whole)
        if any(each.tax_n for each in cells):
            row |= {"Mean Z": quantity(cell.mean_z), "Tax": quantity(cell.tax)}
        if any(each.spent for each in cells):
            row["Seconds"] = number(cell.spent["seconds"] if cell.spent else None)
    return Table.of(rows, label_columns=2)


def models_table(models: list[ModelRecord]) -> Table:
    rows: list[Row] = []
    for model in models:
        adapter = f" + adapter {Path(model.adapter).name}" if model.adapter else ""
        shots = f", {model.shots} shots" if model.shots else ""
        rows.append(
            {
                "Name": model.name,
                "Model": model.base + adapter,
                "Tools in the prompt": _PROMPTS.get(model.tool_prompt or "", "-") + shots,
                "Key order": "-" if model.url else model.key_order or "schema",
            }
        )
    return Table.of(rows, "models", label_columns=4)


def kinds_table(cells: list[Cell]) -> list[Table]:
    """Return accuracy by what is due, or no table if every reference is a call.

    Most turns of a log are replies, which are easier than calls. A last row therefore shows the
    most that a model could score that never calls.
    """
    first = cells[0]
    kinds = [kind for kind, own in first.by_kind.items() if own.n]  # none in the oldest runs
    if set(kinds) <= {"call"}:
        return []
    due = first.by_kind["call"].n
    rows = [
        _names(c) | {"Calls right": calls_right(c)} | _kinds(c) | {"All %": rate(c, "accuracy")}
        for c in cells
    ]
    never: Row = {"Model": "never calls", "Decoding": "", "Calls right": f"0 of {due}"}
    never |= {_KINDS[kind]: percent(float(kind != "call")) for kind in kinds}
    never["All %"] = percent(1 - due / first.n_referenced if first.n_referenced else None)
    rows.append(never)
    if not due:
        for row in rows:
            del row["Calls right"]
    return [Table.of(rows, "kinds", label_columns=3 if due else 2)]


def conversations_table(cells: list[Cell]) -> Table:
    shown = {key: f"{_CONVERSATIONS[key]}, n = {s.n}" for key, s in cells[0].conversations.items()}
    rows = [
        _names(cell, "Conversations, right %")
        | {title: _share(cell.conversations.get(key)) for key, title in shown.items()}
        for cell in cells
        if shown
    ]
    return Table.of(rows, "conversations", label_columns=2)


def replies_table(cells: list[Cell]) -> Table:
    shown = [key for key in _REPLIES if any(key in cell.replies for cell in cells)]
    rows: list[Row] = [
        _names(cell)
        | {"Replies": cell.replies["true"].n if "true" in cell.replies else 0}
        | {f"{_REPLIES[key]} %": _share(cell.replies.get(key)) for key in shown}
        for cell in cells
        if shown
    ]
    return Table.of(rows, "replies", label_columns=2)


def turns_table(cells: list[Cell]) -> Table:
    """Return accuracy and Z by a turn's place in its conversation, for the cells that have a Z."""
    rows: list[Row] = [
        {
            **_names(cell),
            "Turn": f"{each.turn}{'+' if each.turn == LAST_TURN else ''}",
            "n": each.accuracy.n,
            "Accurate %": _share(each.accuracy),
            "Calls": each.tax_n,
            "Mean Z": quantity(each.mean_z),
            "Tax": quantity(each.tax),
        }
        for cell in cells
        for each in cell.by_turn
        if cell.tax_n
    ]
    return Table.of(rows, "turns", label_columns=3)


def rates_table(cells: list[Cell], name: str, *rates: RateName) -> Table:
    return Table.of([_names(cell) | _rates(cell, *rates) for cell in cells], name, label_columns=2)


def arguments_table(cells: list[Cell]) -> Table:
    rows = [
        _names(cell, "Arguments") | {"Whole call %": rate(due, "accuracy")} | _f1(cell.arguments)
        for cell in cells
        if (due := cell.by_kind["call"]).n
    ]
    return Table.of(rows, "arguments", label_columns=2)


def each_argument_table(cells: list[Cell]) -> Table:
    """List each argument that some reference has."""
    rows = []
    for cell in cells:
        for each in cell.arguments.by_argument:
            if n := each.right + each.missed:
                argument: Row = {"Tool": str(each.tool), "Argument": str(each.argument), "n": n}
                rows.append(_names(cell) | argument | _f1(each))
    return Table.of(rows, "each-argument", label_columns=4)


def each_tool_table(cells: list[Cell]) -> Table:
    """Return accuracy by the tool that is due, with the last cell's weakest tool first."""
    tools = cells[-1].by_tool if 1 < len(cells[-1].by_tool) <= _MOST_TOOLS else {}
    rows: Rows = [
        [name, own.n, *(percent(cell.by_tool[name].right / own.n) for cell in cells)]
        for name, own in sorted(tools.items(), key=lambda pair: pair[1].right / pair[1].n)
    ]
    return Table(["Right %, by tool", "n", *(c.label for c in cells)], rows, name="each-tool")


def errors_table(cells: list[Cell], data: DataSummary) -> Table:
    rare = {kind: v for kind, v in _RARE_ERRORS.items() if any(c.errors.get(kind) for c in cells)}
    titles = (_ANSWER_ERRORS if data.has_answer_forms else _CALL_ERRORS) | rare
    rows = [_names(c, "Errors") | {v: c.errors.get(k, 0) for k, v in titles.items()} for c in cells]
    return Table.of(rows, "errors", label_columns=2)


def constrained_name(cell: Cell) -> str:
    return cell.model if cell.decoding == CONSTRAINED else cell.label


def mass_table(cells: list[Cell]) -> Table:
    rows: Rows = [[constrained_name(c), *(quantity(getattr(c, k)) for k in _MASS)] for c in cells]
    return Table(["Constrained", *_MASS.values()], rows, name="mass")


def costs_table(cells: list[Cell]) -> Table:
    rows: list[Row] = [
        {
            "Model": cell.model,
            "Strategy": cell.decoding,
            **_rates(cell, "validity", "accuracy"),
            "Tax": quantity(cell.tax),
            "Read": number(cell.spent["prompt_tokens"], ".0f"),
            "Written": number(cell.spent["new_tokens"], ".0f"),
            "Seconds": number(cell.spent["seconds"]),
        }
        for cell in cells
        if cell.spent and not cell.latency
    ]
    return Table.of(rows, "strategies", label_columns=2)


def strategy_gains_table(contrasts: list[StrategyContrast]) -> Table:
    rows: Rows = [[c.model, c.decoding, points(c.accuracy), estimate(c.tax)] for c in contrasts]
    against = contrasts[0].against if contrasts else ""
    header = ["Model", f"Over {against}", "Accuracy, points", "Tax, nats"]
    return Table(header, rows, label_columns=2, name="strategy-gains")


def absence_table(cells: list[Cell]) -> Table:
    rows = [
        _names(cell)
        | {"Absent, called": f"{own.absent_called} of {own.absent}"}
        | {"Present, refused": f"{own.present_abstained} of {own.present}"}
        | {title: estimate(own.auroc.get(key), form=".2f") for key, title in _SIGNALS.items()}
        for cell in cells
        if (own := cell.absence)
    ]
    return Table.of(rows, "absence", label_columns=2)


def served_table(cells: list[Cell]) -> Table:
    rows: Rows = [
        [c.model, rate(c, "accuracy"), *(number(each, ".3f") for each in c.latency.values())]
        for c in cells
        if c.decoding == SERVED and c.latency
    ]
    return Table(["Served", "Accurate %", "Seconds, p50", "Seconds, p95"], rows, name="served")


def served_gains_table(gains: list[ServedGain]) -> Table:
    rows: Rows = [[each.model, f"{each.baseline} {each.against}", points(each)] for each in gains]
    return Table(["Served", "Over", "Accuracy, points"], rows, label_columns=2, name="served-gains")


def coverage_table(found: list[Coverage]) -> Table:
    rows: list[Row] = [
        {
            "Confidence": each.model,
            "Answered %": _share(each.coverage),
            "Right % of those": _share(each.precision),
            "Calibration error %": percent(each.calibration_error),
            "AUROC": estimate(each.auroc, form=".2f"),
        }
        for each in found
    ]
    return Table.of(rows, "coverage")


def risk_table(found: list[Coverage]) -> Table:
    steps = list(zip(*(each.risks for each in found), strict=True))
    rows: Rows = [[percent(n / len(steps)), *map(percent, own)] for n, own in enumerate(steps, 1)]
    header = ["Answered %", *(f"{each.model}: wrong %" for each in found)]
    return Table(header, rows, label_columns=0, name="risk-coverage")


def contrasts_table(verdict: Verdict, scores: Scores) -> Table:
    """Return a 2×2's gains and interaction: on the calls alone if there are replies, and on all."""
    labels = _RANKING_LABELS if verdict.relation == "other" else _GAIN_LABELS

    def column(gains: list[Gain], interactions: list[Interaction]) -> dict[str, list[Entry]]:
        found = {labels[each.gain]: points(each) for each in gains if each.gain in labels}
        if interactions and verdict.relation != "other":
            difference, log_odds = (e.found for e in interactions if e.metric == "accuracy")
            found["Interaction"] = points(difference)
            found["Interaction, in log-odds"] = estimate(log_odds)
        return {label: _in_two_columns(each) for label, each in found.items()}

    pair = scores.where(data=verdict.data, model=verdict.model, baseline=verdict.baseline)
    on_calls = column(pair.call_gains, pair.call_interaction)
    overall = column(pair.gains, pair.interaction)
    titles = ["Call due", "Its interval", "All", "Interval"] if on_calls else ["Points", "Interval"]
    rows: Rows = [[label, *on_calls.get(label, []), *entries] for label, entries in overall.items()]
    return Table([f"Accuracy, {verdict.model} against {verdict.baseline}", *titles], rows)


def _in_two_columns(found: Number) -> list[Entry]:
    if found.value is None:
        return [Number("not estimable"), found]
    value, interval = found.text.split(" ", 1)
    return [replace(found, text=value, interval=None), replace(found, text=interval, value=None)]
