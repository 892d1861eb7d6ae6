"""Passes the requests that a model is unsure of on to a larger one, and checks its answers."""

from dataclasses import dataclass, replace
from math import inf

from feasible_mass.core.errors import InputError, notice
from feasible_mass.core.records import Json
from feasible_mass.data.catalogs import CATALOGS_KEY
from feasible_mass.data.findings import remarks_of_a_row
from feasible_mass.evaluate.adaptation import CAPS
from feasible_mass.evaluate.endpoint import Endpoint, Refused
from feasible_mass.evaluate.remote import RemoteModel, judged_answer
from feasible_mass.formats.syntaxes import SYNTAXES
from feasible_mass.serving.completions import choice_of
from feasible_mass.serving.errors import ApiError
from feasible_mass.serving.guards import Guards
from feasible_mass.serving.history import mended, only_functions
from feasible_mass.serving.reply import Answer, Reply, reply_of
from feasible_mass.serving.request import Turn

_OURS_ALONE = ("stream", "stream_options", "n", CATALOGS_KEY)


@dataclass(frozen=True)
class Fallback:
    model: RemoteModel

    @classmethod
    def named(cls, name: str, parameters: Json | None = None) -> "Fallback":
        if not (endpoint := Endpoint.named(name)):
            raise InputError(f"--fallback is {name!r}. Write it as NAME@URL.")
        return cls(RemoteModel(replace(endpoint, retries=1), parameters or {}))

    def completion(
        self, body: Json, turn: Turn, guards: Guards, own: Json, deadline: float | None
    ) -> Json:
        """Return the larger model's completion, with our model's confidence. Its errors may name
        an account, so only the server's log gets their text."""
        request = {key: value for key, value in body.items() if key not in _OURS_ALONE}
        with remarks_of_a_row():  # they were made when the request was read
            request["messages"] = mended(request["messages"])
            request["tools"] = only_functions(request.get("tools"))
        if turn.request.token_limit == inf:
            request |= dict.fromkeys(CAPS) | {"max_tokens": turn.task.max_new_tokens}
        if not request.get("tools"):
            request |= dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls"))
        try:
            theirs, _ = self.model.complete(request, deadline)
            reply = self._checked(theirs, turn, guards)
        except InputError as error:
            notice(f"{own['id']} was passed on, but {error}")
            is_the_clients = isinstance(error, Refused) and error.status < 500
            what = "refused it" if is_the_clients else "gave no usable answer"
            message = (
                f"the request was passed on to a larger model, which {what}. The server's log "
                f"has the cause, under {own['id']}."
            )
            if is_the_clients:
                raise ApiError(message) from None
            raise ApiError(message, code="fallback_failed", status=502) from None
        ours = own["choices"][0]["feasible_mass"]
        name = self.model.endpoint.model
        choice = choice_of(
            name, replace(reply, confidence=ours["confidence"], ignored=ours["ignored"])
        )
        if not reply.abstained:
            choice["logprobs"] = theirs["choices"][0].get("logprobs")
        answered = {"model": name, "choices": [choice], "usage": theirs.get("usage")}
        return own | answered

    def _checked(self, theirs: Json, turn: Turn, guards: Guards) -> Reply:
        message = theirs["choices"][0]["message"]
        if isinstance(refusal := message.get("refusal"), str) and refusal:
            refused = {"role": "assistant", "content": None, "refusal": refusal}
            return Reply([], "", True, None, "stop", [], [], message=refused)
        form = None if message.get("tool_calls") else turn.form
        example = replace(turn.task.example, tools=turn.task.callable_tools, form=form)
        # It was sent the client's settings alone, and OpenAI's default allows several calls.
        several = turn.request.parallel_tool_calls is not False
        rules = replace(turn.task.rules, parallel_tool_calls=several)
        output = judged_answer(self.model.endpoint.model, example, theirs, rules).output
        output = (
            replace(output, output=turn.task.before_stop(output.output))
            if not message.get("tool_calls")
            else output
        )
        answer = Answer.of(example, output, SYNTAXES[str(output.syntax)], rules)
        reply = reply_of(guards.apply_to_fallback(answer), turn.id, turn.form)
        if reply.calls and not reply.abstained and isinstance(message.get("content"), str):
            reply.message["content"] = message["content"] or None
        return reply
