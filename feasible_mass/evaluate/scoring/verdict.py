"""A 2×2 in plain sentences: what to run, whether the gains add up, and what distorts that."""

from collections import Counter

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import GROUNDED, Withheld
from feasible_mass.evaluate.scoring.intervals import MIN_CLUSTERS, MIN_COUNT, Estimate
from feasible_mass.evaluate.scoring.results import (
    Cell,
    DataSummary,
    Gain,
    Interaction,
    Relation,
    Scores,
)

CUT_SHARE = 0.1  # of a cell's outputs; from here on the token limit shapes the result
_FEWEST_TURNS = 3
_WITHHELD: dict[Withheld, str] = {
    "doubt": "in doubt",
    "invented_value": "with an invented value",
    "overridden_value": "with a forced value",
    "not_in_catalog": "not in the catalogue",
    "invalid_call": "invalid",
    "repeated_call": "repeated",
    "after_result": "after a result",
    "garbled_call": "garbled",
}


def _in_points(found: Estimate | None) -> str:
    assert found  # only log-odds can lack an estimate
    return f"{100 * found.estimate:+.1f} points [{100 * found.low:+.1f}, {100 * found.high:+.1f}]"


def calls_right(cell: Cell) -> str:
    return f"{cell.by_kind['call'].right} of {cell.by_kind['call'].n}"


def calls_sentence(cell: Cell) -> str:
    (missed, due), (false, replies) = cell.call_errors().values()
    parts = [f"{calls_right(cell)} calls right", f"{missed} missed calls"] * bool(due)
    parts += [f"{false} false calls in the {replies} turns where none is due"] * bool(replies)
    return f"{_name(cell)}: {', '.join(parts)}."


def verdict(
    cells: list[Cell], served: Cell | None, pair: Scores, data: DataSummary, relation: Relation
) -> list[str]:
    """Return the verdict's sentences. `cells` are the baseline's, free and constrained, then the
    other model's, and `pair` holds their contrasts. The advice follows the turns where a call is
    due, and judges the other model as it is `served`, if it has that cell."""
    deciding, rules = {gain.gain: gain for gain in pair.call_gains or pair.gains}, data.rules
    in_points = {each.metric: each for each in pair.interaction if each.scale == "difference"}
    base, model = cells[0].model, cells[2].model
    if relation == "other":
        finding, advice = _ranking(base, model, deciding["better_cells"])
    else:
        finding, advice = _advice(base, model, deciding, relation == "precision")
    (_, due), (_, replies) = cells[0].call_errors().values()
    if replies and not due:
        advice = "No call is due here, so a model that never calls would win. Do not choose by it."
    elif pair.call_gains:
        finding = f"Where a call is due: {finding[0].lower()}{finding[1:]}"
        key = "better_cells" if relation == "other" else "both_over_grammar"
        advice = _false_call_caveat(advice, [cells[1], served or cells[3]], deciding[key])
    if served and relation == "tuned" and _right(served) < _right(cells[1]) < _right(cells[3]):
        advice = (
            f"As served, {model} withholds so many calls that it gets fewer right than {base}. "
            "Train it on more, and more varied, examples before you ship it."
        )
    sentences = [finding, advice]
    if rules.tool_choice == "auto" and due + replies and not served:
        sentences.append(" ".join(map(calls_sentence, cells[1::2])))
    sentences += served_sentences(served) if served else weakest_tool(cells[3])
    if relation != "other":
        sentences.append(_additivity(in_points["accuracy"], pair.call_interaction))
        sentences += _floors(cells, in_points["lenient_accuracy"])
    if cells[1].decoding == GROUNDED:
        sentences.append(_grounded(pair.snap_interaction))
    sentences += _cut_outputs(cells, rules, relation)
    if data.clusters < MIN_CLUSTERS:
        sentences.append(
            f"With under {MIN_CLUSTERS} tools the intervals are not clustered, and speak for "
            "these tools only."
        )
    return sentences


def served_sentences(cell: Cell) -> list[str]:
    """Say what a client of the model gets, and which data would help most."""
    reasons = ", ".join(f"{count} {_WITHHELD[why]}" for why, count in cell.withheld.items())
    withheld = f" Withheld: {reasons}." if reasons else ""
    return [calls_sentence(cell) + withheld, *weakest_tool(cell)]


def weakest_tool(cell: Cell) -> list[str]:
    """Name the tool with the lowest accuracy among those with enough turns to tell."""
    tools = {name: own for name, own in cell.by_tool.items() if own.right < own.n}
    if not (tools := {name: own for name, own in tools.items() if own.n >= _FEWEST_TURNS}):
        return []
    name, own = min(tools.items(), key=lambda pair: pair[1].right / pair[1].n)
    kinds = Counter[str]()
    for kind, count in own.errors.items():
        kinds["arguments" if kind.endswith("_argument") else kind] += count
    wrong = [each for each in cell.arguments.by_argument if each.tool == name]
    argument = max(wrong, key=lambda each: each.spurious + each.missed, default=None)
    data = "requests for it in other words"
    if (commonest := max(kinds, key=kinds.__getitem__, default="")) == "wrong_tool":
        data = "requests that tell it from the other tools"
    elif commonest == "arguments" and argument:
        data = (
            f"requests for it that give `{argument.argument}` in other ways, and with other values"
        )
    return [f"The weakest tool is {name}, right {own.right} of {own.n} times. Add {data}."]


def _right(cell: Cell) -> int:
    return cell.by_kind["call"].right


def _ranking(first: str, second: str, better: Gain) -> list[str]:
    """Return a finding and advice for two unrelated models, each under its better decoding."""
    one, other = f"{second} {better.decoding}", f"{first} {better.against}"
    finding = f"At their best, {one} {_compared(better)} {other}, {_in_points(better)}."
    if better.low <= 0 <= better.high:
        return [finding, f"These examples do not tell {second} from {first}. Evaluate on more."]
    return [finding, f"Of the two, use {second if better.low > 0 else first}."]


def _false_call_caveat(advice: str, cells: list[Cell], on_calls: Gain) -> str:
    """Return the advice, with a warning if the leader in calls does worse where none is due."""
    if on_calls.low <= 0 <= on_calls.high:
        return advice
    sign = 1 if on_calls.low > 0 else -1
    other, leader = cells[::sign]
    is_worse = (leader.accuracy or 0) < (other.accuracy or 0)
    if is_worse and other.by_kind["call"].right:
        return (
            f"{leader.model} gets more calls right than {other.model}, but is worse over "
            "all turns. Read its replies and false calls before you ship either."
        )
    more, fewer = leader.rate("false_calls"), other.rate("false_calls")
    if more and fewer and more.low > fewer.high:
        return f"{advice} But {leader.model} makes more false calls: read them first."
    return advice


def _advice(base: str, tuned: str, gains: dict[str, Gain], is_one_base: bool) -> list[str]:
    over_grammar, over_tuning = gains["both_over_grammar"], gains["both_over_tuning"]
    finding = (
        f"With the grammar, {tuned} {_compared(over_grammar)} {base} with the grammar, "
        f"{_in_points(over_grammar)}, and {_compared(over_tuning)} {tuned} without it, "
        f"{_in_points(over_tuning)}."
    )
    if is_one_base:
        advice = 'Neither is tuned: here "tuning" stands for the change of precision.'
    elif over_grammar.high < 0:
        advice = f"Tuning hurt: keep {base}, and check the training data against this file."
    elif over_tuning.high < 0:
        advice = "The grammar hurt: read the outputs that it broke before you serve with it."
    elif gains["both"].high < 0:
        advice = (
            f"Keep {base} without the grammar: against it, both give {_in_points(gains['both'])}."
        )
    elif over_grammar.low <= 0:
        advice = (
            f"This does not show that {tuned} adds anything to the grammar. Train longer, or "
            "evaluate on more examples, before you ship the adapter."
        )
    elif over_tuning.low <= 0:
        advice = f"Use {tuned}. Keep the grammar for valid output, not for accuracy."
    else:
        advice = f"Use {tuned} with the grammar: together they beat each alone."
    return [finding, advice]


def _compared(gain: Gain) -> str:
    if gain.low > 0:
        return "beats"
    return "loses to" if gain.high < 0 else "cannot be told from"


def _additivity(interaction: Interaction, on_calls: list[Interaction]) -> str:
    meaning = {
        "super-additive": "together they give more than the sum of their separate gains",
        "sub-additive": "together they give less than the sum of their separate gains",
        "inconclusive": "these examples do not tell the joint gain from the sum of the two",
    }[interaction.verdict]
    text = f"The interaction is {interaction.verdict}, {_in_points(interaction.found)}: {meaning}."
    for each in on_calls[:1]:
        text += f" Where a call is due it is {each.verdict}, {_in_points(each.found)}."
    return text


def _grounded(against_snap: list[Interaction]) -> str:
    text = "The grammar here is `grounded`, which holds the catalogues and the spans."
    for each in against_snap[:1]:
        text += (
            " With `snap` in place of the free cells, which know no catalogue, the interaction is "
            f"{each.verdict}, {_in_points(each.found)}."
        )
    return text


def _floors(cells: list[Cell], lenient: Interaction) -> list[str]:
    if (n := cells[0].n_referenced) < 2 * MIN_COUNT:
        return [f"With n = {n}, every cell is near the floor or the ceiling. Use more examples."]
    right = [(cell, round((cell.accuracy or 0) * n)) for cell in cells]
    floor = [f"{_name(c)} ({k} of {n} right)" for c, k in right if k < MIN_COUNT]
    if 2 * MIN_COUNT <= cells[0].by_kind["call"].n < n:  # right refusals would hide a floor
        floor = [
            f"{_name(c)} ({calls_right(c)} calls right)" for c in cells if _right(c) < MIN_COUNT
        ]
    ceiling = [f"{_name(c)} ({k} of {n} right)" for c, k in right if n - k < MIN_COUNT]
    sentences = []
    if floor:
        sentences.append(
            f"On the floor: {', '.join(floor)}. A cell there cannot show how far off it is, so "
            "the floor may be what drives the interaction, and log-odds cannot be trusted. "
            f"On lenient accuracy the interaction is {_in_points(lenient.found)}."
        )
    if ceiling:
        sentences.append(
            f"At the ceiling: {', '.join(ceiling)}. That leaves no room for a gain, and "
            "log-odds are not estimable. Evaluate on more, or harder, examples."
        )
    return sentences


def _cut_outputs(cells: list[Cell], rules: CallRules, relation: Relation) -> list[str]:
    cut = [f"{_name(cell)} ({cell.cut:.0%})" for cell in cells if cell.cut >= CUT_SHARE]
    if not cut:
        return []
    remedy = "Read them: if they are long calls and not rambling, raise --max_new_tokens."
    if rules.parallel_tool_calls:
        remedy += (
            " An untuned model tends to repeat its call while several are allowed: for a fair "
            "baseline, also compare on single calls, with --parallel_tool_calls false."
        )
    return [
        f"Cut at the token limit: {', '.join(cut)}. Those outputs count as wrong, and may be "
        f"what drives the {'difference' if relation == 'other' else 'interaction'}. {remedy}"
    ]


def _name(cell: Cell) -> str:
    return f"{cell.model} {cell.decoding}"
