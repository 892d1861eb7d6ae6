"""What the terminal, table.md and the page say about a run: which tables, with which notes."""

from feasible_mass.core.records import SERVED
from feasible_mass.evaluate.runs.results import Results
from feasible_mass.evaluate.scoring.confidence import Calibration
from feasible_mass.evaluate.scoring.gate import (
    UPPER_LIMITS,
    ChangeCheck,
    GateResult,
    ThresholdCheck,
)
from feasible_mass.evaluate.scoring.results import Cell, Coverage, DataSummary, ModelRecord, Scores
from feasible_mass.evaluate.scoring.verdict import calls_sentence, served_sentences, what_to_add
from feasible_mass.formats.templates import UNSUPPORTED
from feasible_mass.report import tables
from feasible_mass.report.table import Entry, Number, Part, Section, Table, estimate, number, points

UNITS_NOTE = "The rows are in percentage points, except the last, which is in log-odds."
_SETTINGS = ["max_new_tokens", "whitespace", "temperature", "sampling_seed"]
_SETTINGS += ["drafts", "retries", "shots", "beams", "nearness", "max_value_tax", "max_span_tax"]
_SELF_SCORED = {
    "same_file": "These predictions are the log's own responses, which are also its references. "
    "So the accuracy is 100% by construction, less any invalid outputs, and measures no model.",
    "same_outputs": "Every prediction is its reference word for word. If the references were read "
    "from these responses, the accuracy is 100% by construction, and measures no model.",
}
_CONVERSATIONS_NOTE = (
    "A whole conversation is right if all its turns are. Each turn follows the reference's "
    "history, and not the model's own earlier answers."
)
_ABSENCE_NOTE = (
    "An absent request asks for something that the catalogue lacks, so any valid call is wrong. "
    "An AUROC is the chance that the signal is higher for an absent request than for a present one."
)


def console_section(results: Results, data: DataSummary) -> Section:
    """Return the one screen that a command prints for a data file."""
    scores, models = results.where(data=data.name), results.models
    parts: list[Part] = [
        settings_line(data),
        *_self_scoring_note(data),
        tables.summary_table(scores.cells),
        *_reference_note(scores.cells[0], data),
        *_quantization_note(models),
        *chosen_prompt_notes(models),
        *format_notes(models),
        *_served(scores, models),
    ]
    if not scores.verdicts:
        parts += _if_any(tables.strategy_gains_table(scores.strategies))
    parts += [
        f"As served, {model.name} withholds a call below the confidence threshold, {least:.3f}."
        for model in models
        if (least := model.min_confidence) and not data.has_answer_forms
    ]
    sentences = [sentence for each in scores.verdicts for sentence in each.sentences]
    last = scores.cells[-1]
    sentences += served_sentences(last) if last.decoding == SERVED else what_to_add(last)
    return Section(data.name, [*parts, *dict.fromkeys(sentences)])


def full_section(results: Results, data: DataSummary) -> Section:
    """Return all that table.md holds for a data file."""
    scores = results.where(data=data.name)
    parts = [settings_line(data), *overview(results, data), *details(results, data)]
    for each in scores.verdicts:
        parts.append(tables.contrasts_table(each, scores))
        parts += each.sentences if each.relation == "other" else [UNITS_NOTE, *each.sentences]
    return Section(data.name, parts)


def overview(results: Results, data: DataSummary) -> list[Part]:
    """Return what a reader needs first: how the models were run, and accuracy by what is due."""
    scores, models = results.where(data=data.name), results.models
    kinds = tables.kinds_table(scores.cells)
    parts: list[Part] = [
        *_self_scoring_note(data),
        *_quantization_note(models),
        *prompt_note(models),
        *chosen_prompt_notes(models),
        *format_notes(models),
        *shipping_note(models, data),
        *_if_any(tables.models_table(models)),
        *kinds,
        *_if_any(tables.conversations_table(scores.cells), _CONVERSATIONS_NOTE),
        *_if_any(tables.replies_table(scores.cells)),
    ]
    if kinds and not scores.verdicts:
        parts += map(calls_sentence, scores.cells)
    return parts


def details(results: Results, data: DataSummary) -> list[Part]:
    """Return the other tables of the cells, each with its notes."""
    scores, models = results.where(data=data.name), results.models
    cells = scores.cells
    parts: list[Part] = [
        tables.rates_table(cells, "rates", "validity", "accuracy", "lenient_accuracy", "cut"),
        *_if_any(tables.arguments_table(cells)),
        *_if_any(tables.each_tool_table(cells)),
    ]
    if data.tool_choice == "auto" or data.absent:
        parts.append(tables.rates_table(cells, "calls", "false_calls", "missed_calls"))
    parts += [*_reference_note(cells[0], data), tables.errors_table(cells, data)]
    if constrained := [cell for cell in cells if cell.tax_n or cell.rescued is not None]:
        parts += [tables.mass_table(constrained), _mass_note(constrained, data)]
    parts += _if_any(tables.turns_table(cells))
    costs = "Tokens read, tokens written and seconds are per example, with all its drafts or tries."
    costs += f" {data.formatter} formats the drafts." if data.formatter else ""
    parts += _if_any(tables.costs_table(cells), costs)
    parts += _if_any(tables.strategy_gains_table(scores.strategies))
    parts += _if_any(tables.absence_table(cells), _ABSENCE_NOTE)
    for model, chosen in data.thresholds.items():
        for key, value in chosen.items():
            setting = f"no {key}" if value is None else f"{key} {value:g}"
            parts.append(f"The development data chose {setting} for {model}.")
    parts += _served(scores, models)
    calibrations = {each.name: each.calibration for each in models if each.calibration}
    notes = (_coverage_note(each, calibrations[each.model]) for each in scores.coverage)
    return parts + _if_any(tables.coverage_table(scores.coverage), *notes)


def gate_section(gate: GateResult) -> Section:
    about = f"Checked: {gate.model}, {gate.decoding}."
    if earlier := gate.baseline:
        about += f" Baseline: {earlier.model}, {earlier.decoding}, in {earlier.run}."
        for each in earlier.decoded_otherwise:
            about += f" On {each.data}, {each.setting} was {each.then} and is now {each.now}."
    rows = [[c.data, *_check_entries(c), "pass" if c.passed else "FAIL"] for c in gate.checks]
    header = ["Data", "Check", "Found", "Limit", "Result"]
    parts: list[Part] = [about, Table(header, rows, label_columns=2)]
    for check in gate.checks:
        if check.kind == "change" and check.metric != "call_accuracy":
            broken = [f"{id_} ({kind})" for id_, kind in check.broken.items()]
            word = "accurate" if check.metric == "accuracy" else "valid"
            for ids, how in ((broken, "no longer"), (check.fixed, "newly")):
                if ids:
                    parts.append(f"{check.data}: {len(ids)} {how} {word}: {', '.join(ids)}")
    return Section(f"The gate {'is passed' if gate.passed else 'FAILS'}", parts)


def _check_entries(check: ThresholdCheck | ChangeCheck) -> list[Entry]:
    metric = check.metric.replace("_", " ")
    if check.kind == "change":
        return [f"{metric}, change in points", points(check), f">= {100 * check.limit:g}"]
    name, scale = (metric, 1) if metric == "tax" else (f"{metric} %", 100)
    bound = "<=" if check.metric in UPPER_LIMITS else ">="
    found = Number("not measured") if check.value is None else number(check.value, ".4g", scale)
    return [name, found, f"{bound} {scale * check.limit:g}"]


def _if_any(table: Table, *notes: Part) -> list[Part]:
    return [table, *notes] if table.rows else []


def _served(scores: Scores, models: list[ModelRecord]) -> list[Part]:
    clients = next((each.clients for each in models if each.clients), None)
    timing = [f"Times are for a whole reply, with {clients} sent at once."] if clients else []
    gains = _if_any(tables.served_gains_table(scores.served_gains))
    return _if_any(tables.served_table(scores.cells), *timing, *gains)


def settings_line(data: DataSummary) -> str:
    size = f"n = {data.n} of {data.n_eligible}" if data.n < data.n_eligible else f"n = {data.n}"
    size += f", {len(data.set_aside)} set aside" if data.set_aside else ""
    size += f", {len(data.skipped)} rows skipped" if data.skipped else ""
    keys = (
        _SETTINGS if data.has_answer_forms else ["tool_choice", "parallel_tool_calls", *_SETTINGS]
    )
    settings = (f"{k}: {value}".lower() for k in keys if (value := getattr(data, k)) is not None)
    sentences = [size, ", ".join(settings), "Brackets hold 95% intervals"]
    if data.synthetic:
        sentences.append("The data is synthetic")
    lists = {
        "References are model-labelled, by": data.labelled_by,
        "Compared as free text:": data.free_text_arguments,
        "Compared without case:": data.caseless_arguments,
        "Copied from the conversation:": data.copy_arguments,
    }
    sentences += [f"{title} {', '.join(names)}" for title, names in lists.items() if names]
    return " ".join(f"{each}." for each in sentences if each)


def _self_scoring_note(data: DataSummary) -> list[str]:
    return [_SELF_SCORED[data.self_scored]] if data.self_scored else []


def _reference_note(cell: Cell, data: DataSummary) -> list[str]:
    if (referenced := cell.n_referenced) == cell.n:
        return []
    if data.absent:
        return [
            f"Accuracy and the gains cover the {referenced} examples whose reference is in its "
            f"catalogue. Another {data.absent} ask for an absent entry, and should get no call."
        ]
    if not referenced:
        return ["No example has a reference, so accuracy is not measured."]
    return [f"Accuracy and the gains cover the {referenced} examples that have a reference."]


def _mass_note(cells: list[Cell], data: DataSummary) -> str:
    note = "Taxes are in nats per output, and overrides in steps per output."
    note += " Min Z is the median, over the outputs, of each one's lowest Z."
    if data.tool_choice == "auto":
        counts = ", ".join(f"{tables.constrained_name(cell)}: {cell.tax_n}" for cell in cells)
        note += f" These figures cover only the outputs that make a call ({counts})."
    if 0 < (covered := cells[0].reference_tax_n) < data.n:
        note += f" The reference tax covers the {covered} references that the grammar accepts."
    return note


def _coverage_note(found: Coverage, calibration: Calibration) -> str:
    where = f"{calibration.n} development examples"
    if calibration.precision is None:
        return (
            f"{found.model}: {found.coverage.estimate:.0%} of its outputs reach the threshold, "
            f"{calibration.least_confidence:.3f}. It was set on {where}."
        )
    target = f"{100 * calibration.precision:g}%"
    if calibration.threshold is None:
        return (
            f"{found.model}: no threshold gave {target} precision on {where}, so a call needs a "
            f"confidence of {target}."
        )
    note = (
        f"{found.model}: at {target} precision it answers {found.coverage.estimate:.0%} of "
        f"requests. The threshold, {calibration.threshold:.3f}, was chosen on {where}."
    )
    if not found.precision:
        return note
    reached = estimate(found.precision, 100, ".1f").text.replace(" ", "% ", 1)
    missed = ", which misses the target" if found.precision.high < calibration.precision else ""
    return f"{note} On this data the precision is {reached}{missed}."


def _quantization_note(models: list[ModelRecord]) -> list[str]:
    bits = [f"{each.name} in {each.quantization.bits} bits" for each in models if each.quantization]
    return [f"Quantised base weights: {', '.join(bits)}."] if bits else []


def prompt_note(models: list[ModelRecord]) -> list[str]:
    """Return a warning for an older run, in which all the models shared one prompt."""
    if not any(model.untrained_on_the_prompt for model in models):
        return []
    return [
        "The untuned model gets the adapter's short prompt, which shows no example of a call. That "
        "may weaken it, and so inflate the gains. For a fair baseline, compare it alone."
    ]


def chosen_prompt_notes(models: list[ModelRecord]) -> list[str]:
    return [
        f"{model.name} has the tools and {model.shots or 'no'} examples in its prompt, and may "
        f"write keys in {'any order' if model.key_order == 'any' else 'schema order only'}. "
        f"That setup was its best on {model.prompt_chosen_on} development examples."
        for model in models
        if model.prompt_chosen_on
    ]


def format_notes(models: list[ModelRecord]) -> list[str]:
    """Name each model that has tool tokens, int8, another's call syntax, or thinks first."""
    notes = []
    for model in models:
        if model.tool_tokens:
            notes.append(
                f"{model.name} writes a call in fewer steps, with {model.tool_tokens} tool tokens. "
                "Compare its tax with other models', and not its mean Z."
            )
        if model.int8 or model.served_in_int8:
            notes.append(f"{model.name} {'runs' if model.int8 else 'is served'} in int8.")
        if own := model.displaced_syntax:
            which = "which is not supported" if own == UNSUPPORTED else own
            harm = "" if model.adapter else " Its tax and its errors partly measure that mismatch."
            notes.append(
                f"{model.name} is asked for a call syntax other than its own, {which}.{harm}"
            )
        if model.max_thought_tokens:
            thinks = "always thinks" if model.always_thinks else "thinks"
            notes.append(
                f"{model.name} {thinks} first, for up to {model.max_thought_tokens} tokens. "
                "The grammar and Z start after the thought."
            )
        elif model.always_thinks:
            notes.append(
                f"{model.name} has a template that always thinks first. Its thought is left empty."
            )
    return notes


def shipping_note(models: list[ModelRecord], data: DataSummary) -> list[str]:
    """Name each model that `export` would give other call rules than it was measured under."""
    return [
        f"By default, `export` gives {model.name} other call settings than these. To ship what was "
        f"measured, pass it {flags}."
        for model in models
        if model.ships
        and not data.has_answer_forms
        and (flags := model.ships.flags_for(data.rules))
    ]
