"""The three ways through one prompt: free, constrained, and along the reference."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Trace
from feasible_mass.engine.interface import Continuation, Prompt
from feasible_mass.grammar.grounded import GroundedMatcher
from feasible_mass.grammar.grounding.sources import Grounding
from feasible_mass.grammar.matcher import Matcher
from feasible_mass.grammar.tags import Grammar


class Thinking(NamedTuple):
    max_tokens: int
    has_ended: Callable[[list[int]], bool]
    closed: Callable[[list[int]], list[int]]  # the thought, and all that stands before the answer


@dataclass(frozen=True, eq=False)
class Job:
    """One prompt to decode: free, under a grammar, or both."""

    prompt_ids: Sequence[int]
    grammar: Grammar | None  # None for a job with no constrained path
    max_new_tokens: int
    stop_ids: Collection[int]
    reference_ids: Sequence[int] = ()
    is_closed: Callable[[list[int]], bool] | None = None  # ends the free path early
    with_free_path: bool = True
    temperature: float = 0.0
    noise_seed: int = 0
    grounding: Grounding | None = None
    beams: int = 1  # above 1, each grounded value is searched for
    top_p: float = 1.0
    thinking: Thinking | None = None  # written freely, once, before all the paths

    @cached_property
    def prompt(self) -> Prompt:
        paths = max(1 + self.with_free_path, self.beams)
        return Prompt(self.prompt_ids, self.max_new_tokens, len(self.reference_ids), paths)


def no_allowed_token() -> InputError:
    return InputError(
        "the model gives no allowed token a probability. Its logits may have overflowed: check "
        "that training converged, and use float32."
    )


class Step(NamedTuple):
    log_z: float
    constrained: int
    free: int
    is_override: bool  # the top token is forbidden
    free_log_p: float
    constrained_log_p: float
    top_ids: list[int]
    top_log_p: list[float]
    top_allowed: list[int]


@dataclass(eq=False, kw_only=True)
class DecodePath(Continuation):
    """A free path, unless it has a matcher."""

    job: Job
    matcher: Matcher | None = None
    on_reference: bool = False  # it takes the reference's tokens, whatever the model prefers
    steps: list[Step] = field(default_factory=list)
    overrides: list[int] = field(default_factory=list)
    stopped: bool = False
    candidates: list[dict[str, float]] = field(default_factory=list)

    @property
    def awaits_a_search(self) -> bool:
        is_grounded = self.job.beams > 1 and isinstance(self.matcher, GroundedMatcher)
        return is_grounded and self.matcher.cursor.texts is not None and self.room > 0  # type: ignore[union-attr]

    @property
    def room(self) -> int:
        """How many more tokens it may take."""
        limit = len(self.job.reference_ids) if self.on_reference else self.job.max_new_tokens
        return 0 if self.stopped else limit - len(self.token_ids)

    def advance(self, steps: Iterable[Step]) -> None:
        """Take the steps for as long as they agree with the speculated tokens that they follow."""
        for step, guess in zip(steps, [*self.speculated, None], strict=True):
            self.take(step)
            if self.token_ids[-1] != guess or not self.room or self.awaits_a_search:
                return

    def trace(self) -> Trace:
        steps, is_free = self.steps, self.matcher is None
        return Trace(
            self.token_ids,
            "stop" if self.stopped else "length",
            None if is_free else [step.log_z for step in steps],
            None if is_free else self.overrides,
            [round(s.free_log_p if is_free else s.constrained_log_p, 6) for s in steps],
            [token for step in steps for token in step.top_ids],
            [round(log_p, 3) for step in steps for log_p in step.top_log_p],
            None if is_free else [allowed for step in steps for allowed in step.top_allowed],
        )

    def take(self, step: Step) -> None:
        self.steps.append(step)
        if self.matcher is None:
            self.token_ids.append(step.free)
            self.stopped = bool(self.job.is_closed and self.job.is_closed(self.token_ids))
        else:
            at = len(self.token_ids)
            token = self.job.reference_ids[at] if self.on_reference else step.constrained
            if not (step.log_z > float("-inf") and self.matcher.accept_token(token)):
                raise no_allowed_token()
            if step.is_override:
                self.overrides.append(at)
            self.token_ids.append(token)
        self.stopped |= self.token_ids[-1] in self.job.stop_ids
