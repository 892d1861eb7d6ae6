"""The checks between a decoded output and the client, which withhold what should not be acted on.

`serve`, `ToolCaller`, the `served` cell and the calibration all go through `Guards.apply`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import log
from typing import NamedTuple

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import (
    Call,
    Example,
    GroundedValue,
    Judgement,
    Output,
    Sample,
    Withheld,
)
from feasible_mass.data.misreadings import looks_like_a_call
from feasible_mass.engine.adapter_folder import AdapterSettings
from feasible_mass.evaluate.scoring.confidence import Calibration, own_probability, tool_probability
from feasible_mass.evaluate.scoring.forced import forced_arguments
from feasible_mass.evaluate.scoring.judge import calls_of, judge
from feasible_mass.evaluate.scoring.matching import is_equal
from feasible_mass.formats.lenient import find_calls
from feasible_mass.formats.syntax import Syntax
from feasible_mass.grammar.grounding.arguments import Place, values_of
from feasible_mass.grammar.grounding.copies import Said, invented
from feasible_mass.grammar.grounding.names import catalogued, request_of, with_ids
from feasible_mass.grammar.schema.respelling import fitted
from feasible_mass.serving.guard_replies import (
    ask_for,
    ask_for_entry,
    results_in_words,
    without_questions,
)

_SURE = log(0.5)  # from this log p on, a model meant the name that it wrote
_EVEN_IF_DEMANDED: tuple[Withheld, ...] = ("invalid_call", "not_in_catalog", "repeated_call")


class _Objection(NamedTuple):
    reason: Withheld
    reply: str
    call: Call | None = None


def is_unsure(value: GroundedValue) -> bool:
    """Say whether the catalogue chose this name, where the model might have written another."""
    return value.source == "catalog" and (value.log_p or 0) < _SURE


@dataclass(frozen=True)
class Guards:
    trained: AdapterSettings  # what training showed. All is unset for a model from elsewhere
    withheld_reply: str
    no_call_tools: tuple[str, ...] = ()
    calibration: Calibration | None = None
    min_confidence: float = 0.0
    max_unsure_tax: float | None = None  # up to which an unsure name is taken for a rewording
    max_value_tax: float | None = None  # the user's own threshold, which replaces that rule
    scope: Callable[[Example, list[str]], float | None] | None = None  # of a call to these tools

    def apply(
        self, example: Example, output: Output, syntax: Syntax, rules: CallRules, could_call: bool
    ) -> Output:
        """Return the output with its confidence, and withheld if a guard objects."""
        output = replace(output, abstained=False)
        verdict = judge(example, output, syntax, rules.tool_choice)
        calls = self._calls(example, output, syntax) if could_call else []
        if self.scope and could_call:
            tools = [call.name for call in calls if self._acts([call])]
            output = replace(output, scope=self.scope(example, tools))
        confidence = own_probability(output, verdict, syntax if could_call else None)
        if self.calibration and could_call and (output.scope is not None or not self.scope):
            confidence = self.calibration.confidence(output, verdict, syntax)
        if not calls:
            objection = self._to_a_reply(example, output, syntax)
        else:
            objection = self._to_calls(example, output, syntax, verdict, calls)
        if not objection and self._acts(calls) and confidence < self.min_confidence:
            objection = _Objection("doubt", self.withheld_reply, calls[0])
        if objection and objection.reason != "doubt":
            confidence = 0.0
        return _withheld(replace(output, confidence=confidence), objection, example, rules)

    def apply_to_fallback(self, sample: Sample, syntax: Syntax, rules: CallRules) -> Output:
        """The same for a larger model's output, of which only the text is known."""
        example, output, verdict = sample.example, sample.output, sample.judgement
        calls = [] if example.form else self._calls(example, output, syntax)
        objection = self._to_a_repeat(example, calls, []) or self._to_names(example, output, calls)
        is_allowed = verdict.valid and (len(calls) < 2 or rules.parallel_tool_calls)
        if verdict.called and not is_allowed and output.finish_reason == "stop":
            objection = objection or _Objection("invalid_call", self.withheld_reply, *calls[:1])
        return _withheld(output, objection, example, rules)

    def may_withhold_a_call(self, example: Example, rules: CallRules) -> bool:
        doubts = self._is_tuned or self.min_confidence > 0
        may_doubt = doubts and rules.tool_choice == "auto"
        return bool(may_doubt or example.catalogs or example.earlier_calls())

    def may_replace_a_reply(self, example: Example, could_call: bool) -> bool:
        """A reply that goes wrong only from a brace or a tag on does not count."""
        if self._cannot_follow(example):
            return True
        return self.expects_a_call(example) if could_call else self._is_tuned

    def expects_a_call(self, example: Example) -> bool:
        """Say whether the scope classifier holds that one of the tools serves the request."""
        if not self.scope or example.follows_a_result:
            return False
        return (self.scope(example, []) or 0) < 0.5

    @property
    def _is_tuned(self) -> bool:
        return self.trained.is_tuned

    def _cannot_follow(self, example: Example) -> bool:
        return example.follows_a_result and self.trained.trained_on_results is False

    def _acts(self, calls: list[Call]) -> bool:
        return any(call.name not in self.no_call_tools for call in calls)

    def _calls(self, example: Example, output: Output, syntax: Syntax) -> list[Call]:
        try:
            return calls_of(output, example, syntax) if output.finish_reason == "stop" else []
        except ValueError:
            return []

    def _to_a_reply(self, example: Example, output: Output, syntax: Syntax) -> _Objection | None:
        if example.form and example.form.json_schema is not None:
            return None
        if self._cannot_follow(example):
            return _Objection("after_result", results_in_words(example))
        text, names = output.output, {*example.schemas, *self.trained.learned_schemas}
        if not names or (output.finish_reason == "length" and text.startswith(syntax.opening)):
            return None  # a call that is cut is reported as such
        has_a_tag = syntax.open_tag and syntax.open_tag[:-1] in text
        was_barred = self._is_tuned and output.overrides  # a reply's grammar bars only calls
        if has_a_tag or was_barred or find_calls(text) or looks_like_a_call(text, names):
            return _Objection("garbled_call", self._ending(example))
        return None

    def _to_calls(
        self,
        example: Example,
        output: Output,
        syntax: Syntax,
        verdict: Judgement,
        calls: list[Call],
    ) -> _Objection | None:
        # An adapter that saw only single requests also repeats a call when it is thanked.
        earlier = example.earlier_calls() if self.trained.trained_on_results is False else []
        if repeat := self._to_a_repeat(example, calls, earlier):
            return repeat
        objection = self._to_names(example, output, calls)
        if not (objection or verdict.valid):
            return _Objection("invalid_call", self.withheld_reply, calls[0])
        if self._cannot_follow(example):
            reason = objection.reason if objection else "after_result"
            return _Objection(reason, results_in_words(example), calls[0])
        objection = objection or self._to_values(example, output, syntax, calls)
        if objection and self._is_tuned and tool_probability(output, syntax) < 0.5:
            return objection._replace(reply=self.withheld_reply)  # no value would help
        return objection

    def _to_a_repeat(
        self, example: Example, calls: list[Call], earlier: list[Call]
    ) -> _Objection | None:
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

    def _to_names(self, example: Example, output: Output, calls: list[Call]) -> _Objection | None:
        doubted = {each.argument for each in output.values or () if self._is_absent(each)}
        for call in calls:
            for place, name, catalog in catalogued([call], example):
                if str(place) in doubted or len(catalog.values_named(name)) != 1:
                    return _Objection("not_in_catalog", ask_for_entry(place), call)
        return None

    def _is_absent(self, value: GroundedValue) -> bool:
        if self.max_value_tax is not None:
            return value.source == "catalog" and (value.tax or 0) > self.max_value_tax
        is_reworded = self.max_unsure_tax is not None and (value.tax or 0) <= self.max_unsure_tax
        return is_unsure(value) and not is_reworded

    def _to_values(
        self, example: Example, output: Output, syntax: Syntax, calls: list[Call]
    ) -> _Objection | None:
        if not self._is_tuned:
            return None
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


def _withheld(
    output: Output, objection: _Objection | None, example: Example, rules: CallRules
) -> Output:
    if not objection:
        return output
    reason, reply, call = objection
    candidate = vars(with_ids([call], example)[0]) if call else None
    output = replace(output, withheld=reason, candidate=candidate)
    if call and rules.tool_choice == "required" and reason not in _EVEN_IF_DEMANDED:
        return output
    return replace(output, abstained=True, reply=reply)
