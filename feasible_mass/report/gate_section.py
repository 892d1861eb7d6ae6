"""A gate's result as a table, with the examples that flipped."""

from feasible_mass.evaluate.scoring.gate import (
    UPPER_LIMITS,
    ChangeCheck,
    GateResult,
    ThresholdCheck,
)
from feasible_mass.report.table import Entry, Number, Section, Table, number, points


def gate_section(gate: GateResult) -> Section:
    about = f"Checked: {gate.model}, {gate.decoding}."
    if earlier := gate.baseline:
        about += f" Baseline: {earlier.model}, {earlier.decoding}, in {earlier.run}."
        for each in earlier.decoded_otherwise:
            about += f" On {each.data}, its {each.setting} was {each.then} and is now {each.now}."
    rows = [[c.data, *_entries(c), "pass" if c.passed else "FAIL"] for c in gate.checks]
    header = ["Data", "Check", "Found", "Limit", "Result"]
    parts: list[Table | str] = [about, Table(header, rows, 2)]
    for check in gate.checks:
        if check.kind == "change" and check.metric != "call_accuracy":
            broken = [f"{id_} ({kind})" for id_, kind in check.broken.items()]
            word = "accurate" if check.metric == "accuracy" else "valid"
            for ids, how in ((broken, "no longer"), (check.fixed, "newly")):
                if ids:
                    parts.append(f"{check.data}: {len(ids)} {how} {word}: {', '.join(ids)}")
    return Section(f"The gate {'is passed' if gate.passed else 'FAILS'}", parts)


def _entries(check: ThresholdCheck | ChangeCheck) -> list[Entry]:
    metric = check.metric.replace("_", " ")
    if check.kind == "change":
        return [f"{metric}, change in points", points(check), f">= {100 * check.limit:g}"]
    name, scale = (metric, 1) if metric == "tax" else (f"{metric} %", 100)
    bound = "<=" if check.metric in UPPER_LIMITS else ">="
    found = Number("not measured") if check.value is None else number(check.value, ".4g", scale)
    return [name, found, f"{bound} {scale * check.limit:g}"]
