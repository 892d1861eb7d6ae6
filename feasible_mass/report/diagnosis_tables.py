"""A diagnosis as tables and sentences."""

from feasible_mass.evaluate.scoring.diagnosis import Diagnosis
from feasible_mass.evaluate.scoring.intervals import MIN_COUNT, Estimate
from feasible_mass.evaluate.scoring.routing import Routing
from feasible_mass.evaluate.scoring.tax_profile import PARTS, tax_by_part
from feasible_mass.report.table import Number, Rows, Table, estimate, number


def tax_by_part_table(diagnoses: list[Diagnosis]) -> Table:
    rows: Rows = [
        [each.model, *map(number, tax_by_part(each.token_taxes))]
        for each in diagnoses
        if each.token_taxes
    ]
    return Table(["Tax", *(part.capitalize() for part in PARTS)], rows)


def tools_table(diagnosis: Diagnosis) -> Table:
    rows: Rows = [[t.tool, t.n, t.wrong, number(t.tax)] for t in diagnosis.tools()]
    return Table(["Tool", "Examples", "Errors", "Tax"], rows)


def fields_table(diagnosis: Diagnosis) -> Table:
    fields = diagnosis.fields()
    causes: dict[bool | None, str] = {False: "Own choice", True: "Forced"}
    if any(field.by_cause[None] for field in fields):
        causes[None] = "Untraced"
    rows: Rows = [
        [f.tool, f.key, f.by_cause.total(), *(f.by_cause[c] for c in causes), number(f.tax)]
        for f in fields
    ]
    return Table(["Tool", "Field", "Errors", *causes.values(), "Tax"], rows, label_columns=2)


def forced_table(diagnosis: Diagnosis) -> Table:
    rows: Rows = [[f.tool, f.key, f.wanted, f.fix, times] for f, times in diagnosis.forced()]
    return Table(["Tool", "Field", "The model wanted", "Suggested fix", "Times"], rows, 4)


def routing_table(by_model: dict[str, Routing]) -> Table:
    rows: Rows = [
        [model, r.n, r.wrong, *map(_auroc, (r.tax, r.log_p, r.tax_over_log_p))]
        for model, r in by_model.items()
    ]
    return Table(["AUROC", "Outputs", "Wrong", "Tax", "Log probability", "Difference"], rows)


def routing_advice(model: str, found: Routing) -> str:
    tax, log_p, difference = found.tax, found.log_p, found.tax_over_log_p
    if tax is None:
        return f"{model}: an AUROC needs {MIN_COUNT} right and {MIN_COUNT} wrong outputs."
    tax_tells, log_p_tells = tax.low > 0.5, bool(log_p and log_p.low > 0.5)
    if not (tax_tells or log_p_tells):
        scores = "neither score is" if log_p else "the tax is not"
        return f"{model}: {scores} shown to rank wrong calls above right ones. Do not route yet."
    if log_p_tells and difference and difference.low <= 0:
        how = "is worse" if difference.high < 0 else "is not shown to be better"
        return f"{model}: route on the log probability. The tax {how}."
    beats = ", and better than the log probability" if difference and difference.low > 0 else ""
    return f"{model}: route on the tax. It predicts a wrong call{beats}."


def _auroc(found: Estimate | None) -> Number:
    return estimate(found, form=".2f")
