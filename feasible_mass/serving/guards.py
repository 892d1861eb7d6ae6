"""The guards: checks that withhold an output which a client should not act on.

A guard is a method of `Guards` that returns an `_Objection`. `_check_calls` or `_check_reply` runs
it, and the first objection wins. A new reason goes into `records.Withheld`, with its sentence in
`judge.WITHHELD`. `may_withhold_a_call` must foresee it, or a stream would send the call first.
"""

from dataclasses import dataclass
from math import log
from typing import NamedTuple

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import (
    Call,
    Example,
    GroundedValue,
    Withheld,
)
from feasible_mass.data.checks import looks_like_a_call
from feasible_mass.engine.adapter_folder import AdapterSettings
from feasible_mass.evaluate.scoring.blame import forced_arguments
from feasible_mass.evaluate.scoring.claims import unshown_success
from feasible_mass.evaluate.scoring.confidence import Calibration, own_probability, tool_probability
from feasible_mass.evaluate.scoring.facts import unheld_fact
from feasible_mass.evaluate.scoring.matching import is_equal
from feasible_mass.evaluate.scoring.replies import kind_of_reply
from feasible_mass.formats.syntaxes import find_calls
from feasible_mass.grammar.grounding.arguments import Place, values_of
from feasible_mass.grammar.grounding.copies import Said, invented
from feasible_mass.grammar.grounding.names import catalogued, request_of, with_ids
from feasible_mass.grammar.schema.respelling import fitted
from feasible_mass.serving.guard_replies import (
    ONE_AT_A_TIME,
    ask_for,
    ask_for_entry,
    results_in_words,
    without_questions,
)
from feasible_mass.serving.reply import Answer
from feasible_mass.serving.scope import Scope

_SURE = log(0.5)  # a name with at least this log p is one that the model meant
_EVEN_IF_DEMANDED: tuple[Withheld, ...] = ("invalid_call", "not_in_catalog", "repeated_call")


class _Objection(NamedTuple):
    reason: Withheld
    reply: str
    call: Call | None = None


def is_unsure(value: GroundedValue) -> bool:
    """Return whether the mask chose this name, where the model might have written another."""
    return value.source == "catalog" and (value.log_p or 0) < _SURE


@dataclass(frozen=True)
class Guards:
    trained: AdapterSettings  # what training showed. All is unset for a model from elsewhere
    withheld_reply: str
    no_call_tools: tuple[str, ...] = ()
    calibration: Calibration | None = None
    min_confidence: float = 0.0
    max_value_tax: float | None = None  # the user's threshold, in place of the rule of `is_unsure`
    scope: Scope | None = None

    def apply(self, answer: Answer) -> Answer:
        """Return the answer with its confidence, and withheld if a guard objects."""
        example, calls = answer.example, answer.calls
        if self.scope and answer.could_call:
            tools = [call.name for call in calls if self._acts([call])]
            answer = answer.with_output(scope=self.scope.probability(example, tools))
        confidence = self._confidence(answer)
        objection = self._check_calls(answer) if calls else self._check_reply(answer)
        if objection:
            confidence = 0.0
        elif self._acts(calls) and confidence < self.min_confidence:
            objection = _Objection("doubt", self.withheld_reply, calls[0])
        return _withheld(answer.with_output(confidence=confidence), objection)

    def apply_to_fallback(self, answer: Answer) -> Answer:
        """Apply the guards that need only the text, which is all that a larger model gives."""
        calls, verdict = answer.calls, answer.verdict
        objection = self._check_repeats(answer, []) or self._check_names(answer)
        is_allowed = verdict.valid and (len(calls) < 2 or answer.rules.parallel_tool_calls)
        if verdict.called and not is_allowed and answer.output.finish_reason == "stop":
            objection = objection or _Objection("invalid_call", self.withheld_reply, *calls[:1])
        return _withheld(answer, objection)

    def may_withhold_a_call(self, example: Example, rules: CallRules) -> bool:
        """If so, a stream must hold a call back until it is complete."""
        doubts = self.trained.is_tuned or self.min_confidence > 0
        may_doubt = doubts and rules.tool_choice == "auto"
        return bool(may_doubt or example.catalogs or example.earlier_calls())

    def expects_a_call(self, example: Example, reply: str = "") -> bool:
        """Return whether the scope classifier expects that one of the tools serves the request.
        A `reply` that asks for a value, or answers from a result, does not dispute that."""
        if not self.scope or example.last_speaker != "user":
            return False
        if self.trained.history_as_targets and kind_of_reply(reply, example) != "talk":
            return False
        return (self.scope.probability(example, []) or 0) < 0.5

    def _cannot_follow(self, example: Example) -> bool:
        """Return whether the turn follows a tool's result, which training never showed."""
        return example.follows_a_result and self.trained.trained_on_results is False

    def _acts(self, calls: list[Call]) -> bool:
        return any(call.name not in self.no_call_tools for call in calls)

    def _confidence(self, answer: Answer) -> float:
        output, verdict, syntax = answer.output, answer.verdict, answer.syntax
        if self.calibration and answer.could_call and (output.scope is not None or not self.scope):
            return self.calibration.confidence(output, verdict, syntax)
        return own_probability(output, verdict, syntax if answer.could_call else None)

    def _check_reply(self, answer: Answer) -> _Objection | None:
        example, output, syntax = answer.example, answer.output, answer.syntax
        if example.form and example.form.json_schema is not None:
            return None
        # After a result, the stock refusal would deny what may have been done.
        declines = self.trained.is_tuned and output.output.strip() == self.withheld_reply
        if self._cannot_follow(example) or (declines and example.follows_a_result):
            return _Objection("after_result", results_in_words(example))
        text, names = output.output, {*example.schemas, *self.trained.learned_schemas}
        if not names or (output.finish_reason == "length" and text.startswith(syntax.opening)):
            return None  # a call that is cut is reported as such
        has_a_tag = syntax.open_tag and syntax.open_tag[:-1] in text
        was_barred = self.trained.is_tuned and output.overrides  # a reply's grammar bars only calls
        if has_a_tag or was_barred or find_calls(text) or looks_like_a_call(text, names):
            return _Objection("garbled_call", self._ending(example))
        is_cut = output.finish_reason == "length"  # its last word may be half of a name
        return self._check_statements(text.rpartition(" ")[0] if is_cut else text, example)

    def _check_statements(self, text: str, example: Example) -> _Objection | None:
        """Object to a success that no result shows. Object to a new number or name too, unless
        training's own replies had those, as answers from general knowledge do."""
        is_false = self.trained.is_tuned and unshown_success(text, example)
        if is_false or (self.trained.grounded_replies and unheld_fact(text, example)):
            return _Objection("false_statement", self._ending(example))
        return None

    def _check_calls(self, answer: Answer) -> _Objection | None:
        example, first = answer.example, answer.calls[0]
        # An adapter that saw only single requests also repeats a call when it is thanked.
        is_naive = self.trained.trained_on_results is False and not self.trained.history_as_targets
        earlier = example.earlier_calls() if is_naive else []
        if repeat := self._check_repeats(answer, earlier):
            return repeat
        objection = self._check_names(answer)
        if not (objection or answer.verdict.valid):
            return _Objection("invalid_call", self.withheld_reply, first)
        if self._cannot_follow(example):
            reason = objection.reason if objection else "after_result"
            return _Objection(reason, results_in_words(example), first)
        if not objection and self._is_partial(answer):
            return _Objection("partial_call", ONE_AT_A_TIME, first)
        objection = objection or self._check_values(answer)
        if not (objection and self.trained.is_tuned):
            return objection
        if tool_probability(answer.output, answer.syntax) < 0.5:
            return objection._replace(reply=self.withheld_reply)  # asking for a value won't help
        return objection

    def _is_partial(self, answer: Answer) -> bool:
        is_asked = answer.example.last_speaker == "user" and self._acts(answer.calls)
        return bool(self.scope and is_asked and self.scope.is_partial(answer.example, answer.calls))

    def _check_repeats(self, answer: Answer, earlier: list[Call]) -> _Objection | None:
        """Object to a call that this turn has made, or an `earlier` one that nobody asked for."""
        example, calls = answer.example, answer.calls
        answered = example.earlier_calls(in_this_turn=True)
        for own, call in zip(calls, with_ids(calls, example), strict=True):
            if call.name in self.trained.repeated_tools or not self._acts([call]):
                continue
            if is_among(call, answered, example) or (
                is_among(call, earlier, example) and not self._is_asked_again(own, example)
            ):
                return _Objection("repeated_call", self._ending(example), call)
        return None

    def _is_asked_again(self, call: Call, example: Example) -> bool:
        said = Said([request_of(example)])
        if invented(call, example, self.trained.copied_arguments, said):
            return False
        values = [value for _, value in values_of([call])]
        is_expected = self.expects_a_call(example) if self.scope else not values
        return is_expected or any(value in said for value in values)

    def _check_names(self, answer: Answer) -> _Objection | None:
        """Object to a name that is ambiguous, or that may stand in for one the catalogue lacks."""
        example, values = answer.example, answer.output.values or ()
        doubted = {each.argument for each in values if self._is_absent(each)}
        for call in answer.calls:
            for place, name, catalog in catalogued([call], example):
                if str(place) in doubted or len(catalog.values_named(name)) != 1:
                    return _Objection("not_in_catalog", ask_for_entry(place), call)
        return None

    def _is_absent(self, value: GroundedValue) -> bool:
        if self.max_value_tax is not None:
            return value.source == "catalog" and (value.tax or 0) > self.max_value_tax
        limit = self.calibration.max_unsure_tax if self.calibration else None
        is_reworded = limit is not None and (value.tax or 0) <= limit
        return is_unsure(value) and not is_reworded

    def _check_values(self, answer: Answer) -> _Objection | None:
        """Object to a value that the grammar forced, or that nobody in the conversation said."""
        if not self.trained.is_tuned:
            return None
        example, output, syntax, calls = answer.example, answer.output, answer.syntax, answer.calls
        said = Said.in_all_of(without_questions(example))
        for number, keys in forced_arguments(output, syntax):
            place = Place((call := calls[number]).name, keys)
            values = [value for at, value in values_of([call]) if at.is_within([str(place)])]
            was_said = bool(values) and all(value in said for value in values)
            if not was_said and place.entry_in(example.catalogs) is None:
                return _Objection("overridden_value", ask_for(place, example), call)
        written = syntax.parse(output.output, example.schemas)  # without the defaults filled in
        for call, own in zip(calls, written, strict=True):
            for place in invented(own, example, self.trained.copied_arguments, said):
                return _Objection("invented_value", ask_for(place, example), call)
        return None

    def _ending(self, example: Example) -> str:
        return results_in_words(example) if example.follows_a_result else self.withheld_reply


def is_among(call: Call, others: list[Call], example: Example) -> bool:
    def given(each: Call) -> object:
        return fitted(each.arguments, example.schemas.get(each.name, {}))

    return any(o.name == call.name and is_equal(given(o), given(call)) for o in others)


def _withheld(answer: Answer, objection: _Objection | None) -> Answer:
    if not objection:
        return answer
    reason, reply, call = objection
    candidate = vars(with_ids([call], answer.example)[0]) if call else None
    answer = answer.with_output(withheld=reason, candidate=candidate)
    if call and answer.rules.tool_choice == "required" and reason not in _EVEN_IF_DEMANDED:
        return answer
    return answer.with_output(abstained=True, reply=reply)
