"""A cell's figures for whole conversations, for each place in them, and for its replies."""

from feasible_mass.core.records import Json, Sample
from feasible_mass.data.conversations import conversations
from feasible_mass.evaluate.scoring.cells import tax_figures, taxed_samples
from feasible_mass.evaluate.scoring.intervals import proportion
from feasible_mass.evaluate.scoring.judge import has_judged_reply
from feasible_mass.evaluate.scoring.replies import asked_for, false_against_reference, kind_of_reply
from feasible_mass.evaluate.scoring.results import DataSummary, Share, TurnScores

LAST_TURN = 10  # later turns are counted with this one


def dialogue_scores(cell: list[Sample], data: DataSummary) -> Json:
    """Return the fields `conversations`, `by_turn` and `replies` of `CellScores`."""
    turns = [each for each in cell if each.example.has_reference and not each.example.form]
    scores: Json = {"replies": _replies(turns)}
    if any(each.example.turn > 1 for each in turns):
        scores["conversations"] = _conversations(turns, data.seen_in_training)
        scores["by_turn"] = _by_turn(turns, data.tool_choice == "auto")
    return scores


def _shares(outcomes: dict[str, list[bool]]) -> dict[str, Share]:
    return {name: _share(own) for name, own in outcomes.items() if own}


def _share(outcomes: list[bool]) -> Share:
    return Share(**dict(proportion(outcomes) or {}), n=len(outcomes))


def _conversations(turns: list[Sample], seen: list[str] | None) -> dict[str, Share]:
    right = [each.judgement.accurate for each in turns]
    examples = [each.example for each in turns]
    outcomes = {"whole": [all(right[at] for at in own) for own in conversations(examples)]}
    outcomes |= {name: [] for name in ("first", "later", "seen", "unseen")}
    ids = set(seen or ())
    for example, is_right in zip(examples, right, strict=True):
        outcomes["first" if example.turn == 1 else "later"].append(is_right)
        if seen is not None:
            outcomes["seen" if example.id in ids else "unseen"].append(is_right)
    return _shares(outcomes)


def _by_turn(turns: list[Sample], replies_allowed: bool) -> list[TurnScores]:
    by_place: dict[int, list[Sample]] = {}
    for each in turns:
        by_place.setdefault(min(each.example.turn, LAST_TURN), []).append(each)
    found = []
    for turn, own in sorted(by_place.items()):
        taxed = [each.output for each in taxed_samples(own, replies_allowed)]
        accuracy = _share([each.judgement.accurate for each in own])
        found.append(TurnScores(turn=turn, accuracy=accuracy, **tax_figures(taxed)))
    return found


def _replies(turns: list[Sample]) -> dict[str, Share]:
    """Return nothing for data whose replies are all talk, such as refusals, or if any text is
    unknown. A withheld output counts by what is said in its place."""
    due = [_kind_due(each) for each in turns]
    if not {"question", "report"} & {*due} or any(each.output.text_unknown for each in turns):
        return {}
    outcomes: dict[str, list[bool]] = {"kind": [], "true": [], "asks": []}
    for sample, kind in zip(turns, due, strict=True):
        example, output = sample.example, sample.output
        text = (output.reply or "") if output.abstained else output.output
        given = "call" if sample.judgement.called else kind_of_reply(text, example)
        outcomes["kind"].append(given == kind)
        if given != "call":
            outcomes["true"].append(not false_against_reference(text, example))
        if given == kind == "question" and (missing := asked_for(example.text, example)):
            outcomes["asks"].append(not missing.isdisjoint(asked_for(text, example)))
    return _shares(outcomes)


def _kind_due(sample: Sample) -> str:
    if has_judged_reply(example := sample.example):
        return kind_of_reply(example.text, example)
    return "call" if example.kind == "call" else "talk"
