"""A gate's verdict as a table, with the examples that flipped."""

from feasible_mass.records import Json
from feasible_mass.report.table import Section, Table
from feasible_mass.scoring.gate import UPPER_LIMITS


def gate_section(gate: Json) -> Section:
    about = f"Checked: {gate['model']}, {gate['decoding']}."
    if earlier := gate["baseline"]:
        about += f" Baseline: {earlier['model']}, {earlier['decoding']}, in {earlier['run']}."
        for each in earlier.get("decoded_otherwise", []):
            about += " On {data}, its {setting} was {then} and is now {now}.".format_map(each)
    rows = [
        [check["data"], *_figures(check), "pass" if check["passed"] else "FAIL"]
        for check in gate["checks"]
    ]
    parts: list[Table | str] = [
        about,
        Table(["Data", "Check", "Found", "Limit", "Result"], rows, 2),
    ]
    for check in (each for each in gate["checks"] if each["metric"] != "call_accuracy"):
        broken = [f"{id_} ({kind})" for id_, kind in check.get("broken", {}).items()]
        word = "accurate" if check["metric"] == "accuracy" else "valid"
        for ids, how in ((broken, "no longer"), (check.get("fixed"), "newly")):
            if ids:
                parts.append(f"{check['data']}: {len(ids)} {how} {word}: {', '.join(ids)}")
    return Section(f"The gate {'is passed' if gate['passed'] else 'FAILS'}", parts)


def _figures(check: Json) -> list[str]:
    metric, limit = check["metric"].replace("_", " "), check["limit"]
    if check["kind"] == "change":
        estimate, low, high = (f"{100 * check[key]:+.1f}" for key in ("estimate", "low", "high"))
        return [f"{metric}, change in points", f"{estimate} [{low}, {high}]", f">= {100 * limit:g}"]
    name, scale = (metric, 1) if metric == "tax" else (f"{metric} %", 100)
    bound = "<=" if check["metric"] in UPPER_LIMITS else ">="
    found = "not measured" if check["value"] is None else f"{scale * check['value']:.4g}"
    return [name, found, f"{bound} {scale * limit:g}"]
