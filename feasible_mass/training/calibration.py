"""Prepares a trained adapter for serving: the facts that its guards need, and its thresholds."""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from feasible_mass.core.config import GROUNDED_OPTIONS, Config
from feasible_mass.core.errors import InputError, first_line, is_out_of_memory, notice, some_of
from feasible_mass.core.records import CONSTRAINED, Decoded, Example, Json, Output
from feasible_mass.data.unserved import SOURCE
from feasible_mass.engine.adapter_folder import CALIBRATION_FILE
from feasible_mass.engine.encoder import load_encoder
from feasible_mass.engine.sources import find_model
from feasible_mass.engine.weights import gains_from_int8
from feasible_mass.evaluate.render import HEADROOM
from feasible_mass.evaluate.runner import Runner
from feasible_mass.evaluate.scoring.confidence import (
    FEWEST_EXAMPLES,
    NO_TOOL,
    ScopeClassifier,
    open_request,
)
from feasible_mass.evaluate.scoring.facts import unheld_fact
from feasible_mass.evaluate.scoring.judge import has_judged_reply
from feasible_mass.evaluate.scoring.replies import kind_of_reply
from feasible_mass.evaluate.task import Task
from feasible_mass.grammar.grounding.arguments import shapes_at, values_of
from feasible_mass.grammar.grounding.copies import copied_arguments, span_arguments
from feasible_mass.grammar.schema.dates import is_short
from feasible_mass.serving.calibration import calibrate
from feasible_mass.serving.guards import is_among
from feasible_mass.serving.policy import StoredCalibration
from feasible_mass.serving.scope import Scope
from feasible_mass.training.dataset import TrainingData

_FEWEST_DECODED, _MOST_DECODED = 40, 500  # bounds on the user's held-out examples to decode
_MOST_FOR_A_CLASS = 500  # the scope classifier sees at most so many requests of one tool
_FEWEST_FOR_SCOPE = 30
_MOST_REPLIES = 500
_MOST_UNHELD = 0.05  # the share of training's replies that the guard may take for false
_MOST_CALLS_FOR_SPANS = 50  # real ones for each tool. Spans were not shown to help with far more
_MISCOPY_TAX = 3.0  # nats. A span that costs more is likelier a value that nobody said
_MACHINE_KEYS = ("use_cpu", "decode_batch_size", "decode_batch_tokens")


def shown_by(data: TrainingData, config: Config) -> Json:
    """Return the fields of `AdapterSettings` that the guards read."""
    examples = [each for each in data.referenced if each.has_reference]
    repeated = {
        call.name
        for example in examples
        for call in example.calls
        if is_among(call, example.earlier_calls(in_this_turn=True), example)
    }
    # These two losses keep what the base does after a result.
    keeps_the_base = bool(config.self_distillation or config.label_free)
    return {
        "copied_arguments": copied_arguments(examples),
        "repeated_tools": sorted(repeated),
        "trained_on_results": keeps_the_base or any(each.follows_a_result for each in examples),
        "grounded_replies": not keeps_the_base and _has_grounded_replies(examples),
        "trained_on_short_times": any(map(_has_a_short_time, examples)),
        "withheld_reply": config.withheld_reply,
        "no_call_tools": config.no_call_tools,
    }


def _has_grounded_replies(examples: list[Example]) -> bool:
    replies = list(filter(has_judged_reply, examples))
    replies = random.Random(0).sample(replies, min(len(replies), _MOST_REPLIES))
    return sum(bool(unheld_fact(e.text, e)) for e in replies) <= _MOST_UNHELD * len(replies)


def _has_a_short_time(example: Example) -> bool:
    return any(
        is_short(value, shape.get("format"))
        for place, value in values_of(example.calls)
        if isinstance(value, str) and ":" in value
        for shape in shapes_at(place, example.schemas)
    )


def scope_classifier(data: TrainingData, config: Config) -> ScopeClassifier | None:
    """Fit the classifier to a specialist's requests and the unserved ones, before training."""
    if config.scope_encoder.lower() == "none" or not data.unserved.training:
        return None
    own = [e for e in data.kept if e.messages[-1]["role"] == "user" and SOURCE not in e.source]
    # A request that gets a question is for some tool, but its reference does not say for which.
    own = [e for e in own if e.calls or kind_of_reply(e.text, e) != "question"]
    if len(own) < _FEWEST_FOR_SCOPE:
        return None
    try:
        encoder = load_encoder(config.scope_encoder, None)
    except InputError as error:
        raise InputError(f"{error} To do without it, pass --scope_encoder none.") from None
    counts, pairs = Counter[str](), []
    for example in random.Random(0).sample(own, len(own)):
        names = [call.name for call in example.calls] if example.kind == "call" else [NO_TOOL]
        for name in dict.fromkeys(names):
            counts[name] += 1
            if counts[name] <= _MOST_FOR_A_CLASS:
                pairs.append((open_request(example), name))
    pairs += [(open_request(each), NO_TOOL) for each in data.unserved.training]
    texts, labels = zip(*pairs, strict=True)
    fitted = ScopeClassifier.fit(encoder(texts), labels, encoder.name, encoder.revision)
    return fitted.replace(part_limits=Scope(fitted, encoder).part_limits(own))


def store_calibration(
    staged: Path,
    earlier: Path,
    data: TrainingData,
    config: Config,
    scope: ScopeClassifier | None,
    drawn: int,
) -> None:
    """Store a calibration with the adapter in `staged`, which replaces the one in `earlier`.
    `drawn` is the number of examples that training saw: a short run gets a short calibration."""
    keys, precision = _carried_over(earlier / CALIBRATION_FILE, config)
    keys |= config.model_dump(include={*GROUNDED_OPTIONS}, exclude_defaults=True)
    defaults = {k: v for k, v in _span_keys(data, config).items() if k not in keys}
    source = find_model(str(staged))
    runner = Runner({"": source}, Config.of(config.given(_MACHINE_KEYS)))
    call_format = runner.formats[""]
    most = min(max(drawn // 2, _FEWEST_DECODED), _MOST_DECODED)
    own = random.Random(0).sample(data.held_out, min(len(data.held_out), most))
    own = [
        replace(e, match_rules=config.match_rules) if any(config.match_rules) else e for e in own
    ]
    examples = [*own, *data.unserved.development] if any(e.kind == "call" for e in own) else []
    examples = examples if len(examples) >= FEWEST_EXAMPLES else []
    limit = round(HEADROOM * max((len(call_format.target_ids(e)) for e in examples), default=0))
    fit = partial(calibrate, source, call_format, partial(_decode, runner, {}))
    options: Json = {
        "keys": keys | defaults,
        "max_new_tokens": limit,
        "scope": scope,
        "precision": precision,
    }
    options["tries_int8"] = config.allows_int8 and gains_from_int8(source, runner.device)
    if examples:
        notice(f"Setting the thresholds, on {len(examples)} requests that it was not trained on.")
    try:
        found = fit(examples, files=config.dev_data, **options)
    except (InputError, RuntimeError) as error:  # hours of training must not be lost over this
        if not (isinstance(error, InputError) or is_out_of_memory(error)):
            raise
        notice(f"The thresholds stay at their cautious defaults: {first_line(error)}")
        found = fit([], files=[], **options)
    if "copy_arguments" in defaults:
        held = defaults["copy_arguments"]
        notice(f"There are few real examples, so it is served with spans for {some_of(held)}.")
    found.replace(defaults=list(defaults)).write(staged / CALIBRATION_FILE)
    notice(f"A call is withheld below a confidence of {found.least_confidence:.3f}.")
    if source.settings.trained_on_results is False:
        notice("No example follows a tool's result, so after one it ends the turn with the result.")


def _span_keys(data: TrainingData, config: Config) -> Json:
    """With few real examples a specialist often miscopies a value, which spans repair."""
    real = sum(len(each.calls) for each in data.usable if not each.synthetic)
    is_small = 0 < real <= _MOST_CALLS_FOR_SPANS * len(data.learned_tools)
    may_hold = (
        data.call_format.syntax.writes_json and "copy_arguments" not in config.model_fields_set
    )
    held = span_arguments(data.usable) if is_small and may_hold else []
    return {"copy_arguments": held, "max_span_tax": _MISCOPY_TAX} if held else {}


def _carried_over(path: Path, config: Config) -> tuple[Json, float | None]:
    """Return the grounding keys and the precision that the replaced adapter was calibrated to."""
    with suppress(InputError, OSError):
        earlier = StoredCalibration.read(path)
        unset = Config().model_dump(include={*GROUNDED_OPTIONS})
        asked = ((k, v) for k, v in earlier.asked_settings.items() if k not in earlier.defaults)
        keys = {k: v for k, v in asked if v != unset[k] and k not in config.model_fields_set}
        if named := [*keys, *(["precision"] if earlier.precision else [])]:
            notice(f"The earlier adapter's {', '.join(named)} hold for this one too.")
        return keys, earlier.precision
    return {}, None


def _decode(
    runner: Runner, known: dict[tuple[str, bool], Decoded], int8: bool, tasks: list[Task]
) -> list[Output]:
    # Where it can, a task speculates from its reference, which ends a right one in one pass.
    new = {
        replace(task, only=CONSTRAINED if task.is_grounded else None).job: task.key
        for task in tasks
        if (task.key, int8) not in known
    }
    for job, decoded in runner.decode("", new, int8) if new else ():
        known[new[job], int8] = decoded
    return [task.output("", CONSTRAINED, known[task.key, int8]) for task in tasks]
