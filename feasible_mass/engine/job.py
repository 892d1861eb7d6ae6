"""A job is one prompt to decode. It has up to three paths through the model: free, constrained by
its grammar, and along the reference. An engine sees only a `Prompt` and its `Continuation`s."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Trace
from feasible_mass.grammar.grounding.sources import Grounding
from feasible_mass.grammar.matcher import GroundedMatcher, Matcher
from feasible_mass.grammar.tags import Grammar


@dataclass(frozen=True, eq=False)
class Prompt:
    """A prompt's tokens, and how much cache its continuations may need."""

    token_ids: Sequence[int]
    max_new_tokens: int = 0
    reference_length: int = 0
    paths: int = 2  # how many may each hold `max_new_tokens` at the same time

    @property
    def most_tokens(self) -> int:
        return len(self.token_ids) + self.paths * self.max_new_tokens + self.reference_length


@dataclass(eq=False)
class Continuation:
    prompt: Prompt
    token_ids: list[int] = field(default_factory=list)
    speculated: list[int] = field(default_factory=list)  # a guess at the tokens that follow


class Thinking(NamedTuple):
    max_tokens: int
    has_ended: Callable[[list[int]], bool]
    closed: Callable[[list[int]], list[int]]  # adds the tokens that come before the answer


class Cutoff(NamedTuple):
    """The allowed tokens that a sample is drawn from. The defaults keep all of them."""

    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0


NO_CUTOFF = Cutoff()


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    prompt_ids: Sequence[int]
    grammar: Grammar | None  # None for a job with no constrained path
    max_new_tokens: int
    stop_ids: Collection[int]
    reference_ids: Sequence[int] = ()
    is_closed: Callable[[list[int]], bool] | None = None  # ends the free path, or a lone one
    with_free_path: bool = True
    temperature: float = 0.0
    noise_seed: int = 0
    grounding: Grounding | None = None
    cutoff: Cutoff = NO_CUTOFF
    thinking: Thinking | None = None  # a thought is decoded once, with no grammar, before the paths

    @property
    def beams(self) -> int:
        """Above 1, each grounded value is searched for. A sampled output is never searched."""
        return self.grounding.beams if self.grounding and not self.temperature else 1

    @cached_property
    def prompt(self) -> Prompt:
        paths = max(2 if self.with_free_path else 1, self.beams)
        return Prompt(self.prompt_ids, self.max_new_tokens, len(self.reference_ids), paths)


def no_allowed_token() -> InputError:
    return InputError(
        "every token that the grammar allows has probability 0. The model's logits may have "
        "overflowed: check that training converged, and use float32."
    )


class Step(NamedTuple):
    """What one row of logits and its mask gave. Log probabilities are those before the mask."""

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
    """A path's state while it is decoded. Without a matcher it is the free path."""

    job: Job
    matcher: Matcher | None = None
    on_reference: bool = False  # it takes the reference's tokens, whatever the model prefers
    steps: list[Step] = field(default_factory=list)
    overrides: list[int] = field(default_factory=list)
    stopped: bool = False
    candidates: list[dict[str, float]] = field(default_factory=list)

    @property
    def awaits_a_search(self) -> bool:
        """Whether it stands inside a grounded value that is to be found by search."""
        if self.job.beams <= 1 or not isinstance(self.matcher, GroundedMatcher):
            return False
        return self.matcher.cursor.texts is not None and self.room > 0

    @property
    def room(self) -> int:
        """How many more tokens it may take."""
        limit = len(self.job.reference_ids) if self.on_reference else self.job.max_new_tokens
        return 0 if self.stopped else limit - len(self.token_ids)

    def advance(self, steps: list[Step]) -> None:
        """Take the steps, up to the first whose token differs from the speculated one."""
        for step, guess in zip(steps, [*self.speculated, None], strict=True):
            self.take(step)
            if self.token_ids[-1] != guess or not self.room or self.awaits_a_search:
                return

    def trace(self) -> Trace:
        steps, is_free = self.steps, self.matcher is None
        return Trace(
            token_ids=self.token_ids,
            finish_reason="stop" if self.stopped else "length",
            log_z=None if is_free else [step.log_z for step in steps],
            overrides=None if is_free else self.overrides,
            log_p=[round(s.free_log_p if is_free else s.constrained_log_p, 6) for s in steps],
            top_ids=[token for step in steps for token in step.top_ids],
            top_log_p=[round(log_p, 3) for step in steps for log_p in step.top_log_p],
            top_allowed=None if is_free else [bit for step in steps for bit in step.top_allowed],
        )

    def take(self, step: Step) -> None:
        self.steps.append(step)
        if self.matcher is None:
            self.token_ids.append(step.free)
        else:
            at = len(self.token_ids)
            token = self.job.reference_ids[at] if self.on_reference else step.constrained
            if not (step.log_z > float("-inf") and self.matcher.accept_token(token)):
                raise no_allowed_token()
            if step.is_override:
                self.overrides.append(at)
            self.token_ids.append(token)
        self.stopped = self.token_ids[-1] in self.job.stop_ids
        if self.job.is_closed and (self.matcher is None or not self.job.with_free_path):
            self.stopped |= self.job.is_closed(self.token_ids)
