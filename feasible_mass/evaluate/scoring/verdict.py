"""States a 2×2 in sentences: what to run, whether the gains add up, and what may distort that.

A gain counts only if its 95% interval excludes 0. Where the data has plain replies too, the advice
follows the turns where a call is due, since almost any text gets a reply's turn right.
"""

from collections import Counter

from feasible_mass.core.records import GROUNDED
from feasible_mass.evaluate.scoring.intervals import MIN_CLUSTERS, MIN_COUNT, Estimate
from feasible_mass.evaluate.scoring.judge import WITHHELD
from feasible_mass.evaluate.scoring.results import (
    Cell,
    DataSummary,
    Gain,
    Interaction,
    Relation,
    Scores,
)

_CUT_SHARE = 0.1  # if this share of a cell's outputs is cut, the token limit shapes the result
_FEWEST_TURNS = 3  # that a tool needs to be named as the weakest
_MOST_NAMED = 3
_ADDITIVITY = {
    "super-additive": "together, tuning and the grammar gain more than",
    "sub-additive": "together, tuning and the grammar gain less than",
    "inconclusive": "these examples do not show whether tuning and the grammar together gain more "
    "or less than",
}


def verdict(
    cells: list[Cell], served: Cell | None, pair: Scores, data: DataSummary, relation: Relation
) -> list[str]:
    """Return the finding, the advice, and then the details and caveats.

    `cells` are the baseline's, free and constrained, then the other model's, and `pair` holds their
    contrasts. If the other model has a `served` cell, the advice takes that into account.
    """
    gains = {gain.gain: gain for gain in pair.call_gains or pair.gains}
    in_points = {each.metric: each for each in pair.interaction if each.scale == "difference"}
    _, base, _, tuned = cells
    if relation == "other":
        deciding = gains["better_cells"]
        finding, advice = _ranking(base.model, tuned.model, deciding)
    else:
        deciding = gains["both_over_grammar"]
        finding, advice = _advice(base.model, tuned.model, gains, relation)
    (_, due), (_, replies) = base.call_errors().values()
    if replies and not due:
        advice = (
            "No example needs a call, so a model that never calls would win. "
            "Do not choose a model on this data."
        )
    elif pair.call_gains:
        finding = f"Where a call is due: {finding[0].lower()}{finding[1:]}"
        advice = _with_false_call_caveat(advice, base, served or tuned, deciding)
    if served and relation == "tuned" and _right(served) < _right(base) < _right(tuned):
        advice = (
            f"As served, {tuned.model} withholds so many calls that it gets fewer right than "
            f"{base.model}. Train it on more, and more varied, examples before you ship it."
        )
    sentences = [finding, advice]
    if data.tool_choice == "auto" and due + replies and not served:
        sentences.append(f"{calls_sentence(base)} {calls_sentence(tuned)}")
    sentences += served_sentences(served) if served else what_to_add(tuned)
    if relation != "other":
        sentences.append(_additivity(in_points["accuracy"], pair.call_interaction))
        sentences += _floors_and_ceilings(cells, in_points["lenient_accuracy"])
    if base.decoding == GROUNDED:
        sentences.append(_grounded(pair.snap_interaction))
    sentences += _cut_outputs(cells, data, relation)
    if data.clusters < MIN_CLUSTERS:
        sentences.append(
            f"The data has fewer than {MIN_CLUSTERS} tools, so the intervals are not clustered by "
            "tool, and say nothing about other tools."
        )
    return sentences


def calls_right(cell: Cell) -> str:
    return f"{_right(cell)} of {cell.by_kind['call'].n}"


def calls_sentence(cell: Cell) -> str:
    (missed, due), (false, replies) = cell.call_errors().values()
    parts = [f"{calls_right(cell)} calls right", f"{missed} missed calls"] if due else []
    if replies:
        parts.append(f"{false} false calls in the {replies} turns that need no call")
    return f"{cell.label}: {', '.join(parts)}."


def served_sentences(cell: Cell) -> list[str]:
    """Say what a client of the model gets, and which data would help most."""
    reasons = "; ".join(f"{count} because {WITHHELD[why]}" for why, count in cell.withheld.items())
    withheld = f" Withheld: {reasons}." if reasons else ""
    return [calls_sentence(cell) + withheld, *what_to_add(cell)]


def what_to_add(cell: Cell) -> list[str]:
    """Name the tools and the arguments that most need examples, and which examples."""
    tools = {t: own for t, own in cell.by_tool.items() if own.right < own.n >= _FEWEST_TURNS}
    if not tools:
        return []
    (name, own), *others = sorted(tools.items(), key=lambda pair: pair[1].right / pair[1].n)
    kinds = Counter[str]()
    for kind, count in own.errors.items():
        kinds["arguments" if kind.endswith("_argument") else kind] += count
    arguments = [each for each in cell.arguments.by_argument if each.tool == name]
    worst = max(arguments, key=lambda each: each.spurious + each.missed, default=None)
    remedy = "that ask for it in other words"
    if (commonest := max(kinds, key=kinds.__getitem__, default="")) == "wrong_tool":
        remedy = "that distinguish it from the other tools"
    elif commonest == "arguments" and worst:
        remedy = f"that give its `{worst.argument}` in other words, and with other values"
    sentences = [
        f"The weakest tool is {name}, right {own.right} of {own.n} times. "
        f"Add training examples {remedy}."
    ]
    if next_tools := [f"{t} ({each.right} of {each.n})" for t, each in others[: _MOST_NAMED - 1]]:
        sentences.append(f"After it: {', '.join(next_tools)}.")
    return sentences + _weakest_arguments(cell)


def _weakest_arguments(cell: Cell) -> list[str]:
    """Rank by the number of errors, since mending a frequent argument gains most."""
    ranked = sorted(cell.arguments.by_argument, key=lambda each: -each.missed - each.spurious)
    named = [
        f"{each.tool}.{each.argument} (right {each.right} of {each.right + each.missed} times"
        + (f", and given wrongly {each.spurious})" if each.spurious else ")")
        for each in ranked[:_MOST_NAMED]
        if each.missed + each.spurious >= _FEWEST_TURNS
    ]
    return [f"The arguments that most need examples: {'; '.join(named)}."] if named else []


def _right(cell: Cell) -> int:
    return cell.by_kind["call"].right


def _in_points(found: Estimate | None) -> str:
    assert found  # only log-odds can lack an estimate
    return f"{100 * found.estimate:+.1f} points [{100 * found.low:+.1f}, {100 * found.high:+.1f}]"


def _compared(gain: Gain, rival: str) -> str:
    if gain.low > 0:
        return f"beats {rival} ({_in_points(gain)})"
    verb = "loses to" if gain.high < 0 else "is not clearly different from"
    return f"{verb} {rival} ({_in_points(gain)})"


def _ranking(first: str, second: str, better: Gain) -> tuple[str, str]:
    """Return the finding and the advice for two unrelated models."""
    comparison = _compared(better, f"{first} {better.against}")
    finding = f"With each model's better decoding, {second} {better.decoding} {comparison}."
    if better.low <= 0 <= better.high:
        return (
            finding,
            f"Neither {second} nor {first} is clearly better. Evaluate on more examples.",
        )
    return finding, f"Of the two, use {second if better.low > 0 else first}."


def _advice(base: str, tuned: str, gains: dict[str, Gain], relation: Relation) -> tuple[str, str]:
    """Return the finding and the advice for a model and its base."""
    over_grammar, over_tuning = gains["both_over_grammar"], gains["both_over_tuning"]
    finding = (
        f"With the grammar, {tuned} {_compared(over_grammar, f'{base} with the grammar')}, "
        f"and {_compared(over_tuning, f'{tuned} without it')}."
    )
    if relation == "precision":
        advice = 'Neither is tuned: here "tuning" stands for the change of precision.'
    elif over_grammar.high < 0:
        advice = f"Tuning hurt: keep {base}, and check that the training data resembles this data."
    elif over_tuning.high < 0:
        advice = "The grammar hurt: read the outputs that it broke before you serve with it."
    elif gains["both"].high < 0:
        advice = (
            f"Keep {base} without the grammar: against that, {tuned} with the grammar scores "
            f"{_in_points(gains['both'])}."
        )
    elif over_grammar.low <= 0:
        advice = (
            f"These results do not show that {tuned} is better than the grammar alone. Train "
            "longer, or evaluate on more examples, before you ship the adapter."
        )
    elif over_tuning.low <= 0:
        advice = f"Use {tuned}. Keep the grammar for valid output, not for accuracy."
    else:
        advice = f"Use {tuned} with the grammar: together they beat each alone."
    return finding, advice


def _with_false_call_caveat(advice: str, base: Cell, tuned: Cell, on_calls: Gain) -> str:
    """Add a warning if the model that is better at calls is worse where no call is due."""
    if on_calls.low <= 0 <= on_calls.high:
        return advice
    leader, other = (tuned, base) if on_calls.low > 0 else (base, tuned)
    if (leader.accuracy or 0) < (other.accuracy or 0) and _right(other):
        return (
            f"{leader.model} gets more calls right than {other.model}, but is worse over "
            "all turns. Read its replies and false calls before you ship either."
        )
    more, fewer = leader.rate("false_calls"), other.rate("false_calls")
    if more and fewer and more.low > fewer.high:
        return f"{advice} But {leader.model} makes more false calls: read them first."
    return advice


def _additivity(overall: Interaction, on_calls: list[Interaction]) -> str:
    subject = "Over all turns, the interaction" if on_calls else "The interaction"
    text = (
        f"{subject} is {overall.verdict}, {_in_points(overall.found)}: "
        f"{_ADDITIVITY[overall.verdict]} the sum of their separate gains."
    )
    if on_calls:
        text += (
            f" Where a call is due it is {on_calls[0].verdict}, {_in_points(on_calls[0].found)}."
        )
    return text


def _grounded(against_snap: list[Interaction]) -> str:
    text = "The grammar here is `grounded`: it also enforces the catalogues and the copied spans."
    if against_snap:
        text += (
            " The free cells know no catalogue. With `snap` in their place, the interaction is "
            f"{against_snap[0].verdict}, {_in_points(against_snap[0].found)}."
        )
    return text


def _floors_and_ceilings(cells: list[Cell], lenient: Interaction) -> list[str]:
    """Warn of each cell that has fewer than `MIN_COUNT` right outputs, or wrong ones."""
    if (n := cells[0].n_referenced) < 2 * MIN_COUNT:
        return [f"With n = {n}, there are too few examples to judge the interaction. Use more."]
    right = [(cell, round((cell.accuracy or 0) * n)) for cell in cells]
    floor = [f"{c.label} ({k} of {n} right)" for c, k in right if k < MIN_COUNT]
    if 2 * MIN_COUNT <= cells[0].by_kind["call"].n < n:  # right replies would hide a floor
        floor = [
            f"{c.label} ({calls_right(c)} calls right)" for c in cells if _right(c) < MIN_COUNT
        ]
    ceiling = [f"{c.label} ({k} of {n} right)" for c, k in right if n - k < MIN_COUNT]
    sentences = []
    if floor:
        sentences.append(
            f"Almost never right: {', '.join(floor)}. Accuracy cannot fall below 0, so this floor "
            "may be what causes the interaction, and the log-odds cannot be trusted. "
            f"On lenient accuracy the interaction is {_in_points(lenient.found)}."
        )
    if ceiling:
        sentences.append(
            f"Almost always right: {', '.join(ceiling)}. This ceiling leaves no room for a gain, "
            "and the log-odds cannot be estimated. Evaluate on more, or harder, examples."
        )
    return sentences


def _cut_outputs(cells: list[Cell], data: DataSummary, relation: Relation) -> list[str]:
    cut = [f"{cell.label} ({cell.cut:.0%})" for cell in cells if cell.cut >= _CUT_SHARE]
    if not cut:
        return []
    text = (
        f"Cut at the token limit: {', '.join(cut)}. Those outputs count as wrong, and may be "
        f"what causes the {'difference' if relation == 'other' else 'interaction'}. "
        "Read them: if they are long calls and not rambling, raise --max_new_tokens."
    )
    if data.parallel_tool_calls:
        text += (
            " An untuned model tends to repeat its call when several are allowed. For a fair "
            "baseline, also compare on single calls, with --parallel_tool_calls false."
        )
    return [text]
