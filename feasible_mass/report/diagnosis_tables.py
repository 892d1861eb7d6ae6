"""Each model's errors and tax by tool and by field, and whether the tax predicts an error."""

from collections import Counter, defaultdict
from statistics import fmean

from feasible_mass.core.records import Example
from feasible_mass.evaluate.scoring.cells import outcomes_of
from feasible_mass.evaluate.scoring.diagnosis import PARTS, Diagnosis, tax_by_field, tax_by_part
from feasible_mass.evaluate.scoring.intervals import MIN_COUNT
from feasible_mass.report.table import Rows, Table, estimate, number, quantity


def tools_of(example: Example) -> list[str]:
    """Return the tools that the reference calls, or without a reference those offered."""
    called = [call.name for call in example.calls + example.absent]
    names = called if example.has_reference or example.absent else example.schemas
    return list(dict.fromkeys(names)) or ["(no call)"]


def tools_table(diagnosis: Diagnosis) -> Table:
    """List the tools with the most errors first, and among equals the highest tax."""
    counts, errors, taxes = Counter[str](), Counter[str](), defaultdict(list)
    for sample in diagnosis.samples:
        counts.update(tools_of(sample.example))
        if outcomes_of(sample):
            errors.update(tools_of(sample.example))
    for sample in diagnosis.taxed:
        for tool in tools_of(sample.example):
            taxes[tool].append(sample.output.tax or 0.0)
    tax = {tool: fmean(own) for tool, own in taxes.items()}
    tools = sorted(counts, key=lambda tool: (-errors[tool], -tax.get(tool, 0), tool))
    rows: Rows = [[tool, counts[tool], errors[tool], number(tax.get(tool))] for tool in tools]
    return Table(["Tool", "Examples", "Errors", "Tax"], rows)


def fields_table(diagnosis: Diagnosis) -> Table:
    """List the fields in the same order. A field's tax is per output that writes it."""
    tax = {field: total / n for field, (n, total) in tax_by_field(diagnosis.token_taxes).items()}
    wrong = [each for own in diagnosis.wrong_fields.values() for each in own]
    errors = Counter((each.tool, each.key) for each in wrong)
    by_cause = Counter((each.tool, each.key, each.forced) for each in wrong)
    causes: dict[bool | None, str] = {False: "Own choice", True: "Forced"}
    if any(each.forced is None for each in wrong):
        causes[None] = "Untraced"
    fields = sorted({*tax, *errors}, key=lambda field: (-errors[field], -tax.get(field, 0), field))
    rows: Rows = [
        [*field, errors[field], *(by_cause[*field, c] for c in causes), number(tax.get(field))]
        for field in fields
    ]
    return Table(["Tool", "Field", "Errors", *causes.values(), "Tax"], rows, label_columns=2)


def forced_table(diagnosis: Diagnosis) -> Table:
    forced = Counter(f for own in diagnosis.wrong_fields.values() for f in own if f.forced)
    rows: Rows = [[f.tool, f.key, f.wanted, f.fix, times] for f, times in forced.most_common()]
    header = ["Tool", "Field", "The model wanted", "Suggested fix", "Times"]
    return Table(header, rows, label_columns=4)


def tax_by_part_table(diagnoses: list[Diagnosis]) -> Table:
    traced = (each for each in diagnoses if each.token_taxes)
    rows: Rows = [[each.model, *map(quantity, tax_by_part(each.token_taxes))] for each in traced]
    return Table(["Tax", *(part.capitalize() for part in PARTS)], rows, name="tax-by-part")


def routing_table(diagnoses: list[Diagnosis]) -> Table:
    rows: Rows = []
    for diagnosis in (each for each in diagnoses if each.taxed):
        n, wrong, *aurocs = diagnosis.routing
        rows.append([diagnosis.model, n, wrong, *(estimate(each, form=".2f") for each in aurocs)])
    header = ["AUROC", "Outputs", "Wrong", "Tax", "Log probability", "Difference"]
    return Table(header, rows, name="routing")


def routing_advice(diagnosis: Diagnosis) -> str:
    """Say which score, if any, could pick the requests to pass on to a larger model."""
    model, (_, _, tax, log_p, difference) = diagnosis.model, diagnosis.routing
    if tax is None:
        return (
            f"{model}: to tell, at least {MIN_COUNT} outputs must be right and {MIN_COUNT} wrong."
        )
    log_p_predicts = log_p is not None and log_p.low > 0.5
    if not (tax.low > 0.5 or log_p_predicts):
        scores = "neither the tax nor the log probability is" if log_p else "the tax is not"
        return f"{model}: {scores} shown to predict a wrong call. Do not route requests by it yet."
    if log_p_predicts and difference and difference.low <= 0:
        how = "predicts it worse" if difference.high < 0 else "is not shown to be better"
        return f"{model}: route by the log probability, which predicts a wrong call. The tax {how}."
    better = " better than the log probability does" if difference and difference.low > 0 else ""
    return f"{model}: route by the tax. It predicts a wrong call{better}."
