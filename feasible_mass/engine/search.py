"""Finds the grounded value that the model holds most probable as a whole.

A greedy mask commits to a first token, and must then finish an entry that begins with it. The
search follows the greedy value first. It stops there unless a branch that it passed could rival it.
If one could, it scores the entries that are nearest to the request, and then the best open
branches. Meanwhile the constrained path waits, and up to `beams` probes take its place in the
batch. They branch inside the job's KV cache.
"""

from collections.abc import Generator, Hashable
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import zip_longest
from math import inf, log

import numpy as np
from torch import Tensor

from feasible_mass.engine.choice import LEAST_LOG_P
from feasible_mass.engine.job import DecodePath, Step, no_allowed_token
from feasible_mass.engine.log_z import allowed_tokens
from feasible_mass.engine.speculation import speculated
from feasible_mass.grammar.grammars import Grammars, accepted_part
from feasible_mass.grammar.grounding.cursor import Cursor
from feasible_mass.grammar.grounding.names import as_written, request_of
from feasible_mass.grammar.grounding.nearest import nearest
from feasible_mass.grammar.grounding.sources import Names
from feasible_mass.grammar.matcher import GroundedMatcher

RIVAL = log(20)  # a branch is dropped once it is this much less probable than the best value
BRANCHES = 8  # the fewest tokens that are tried at a step
MOST_ROUNDS, CANDIDATES = 6, 5
Tokens = tuple[int, ...]


@dataclass(frozen=True)
class _Node:
    """The beginning of a value, or a whole one with its closing quote."""

    cursor: Cursor
    tokens: Tokens = ()
    steps: tuple[Step, ...] = ()
    log_p: float = 0.0


@dataclass(eq=False, kw_only=True)
class Probe(DecodePath):
    """A path that expands one node of a search."""

    search: "ValueSearch"
    node: _Node
    script: Tokens = ()  # the tokens to follow. Without any, it follows the greedy ones
    branches: list[dict[int, float]] = field(default_factory=list)  # for each step, token: log p

    def advance(self, steps: list[Step]) -> None:
        self.search.take(self, steps)


def set_branches(
    probes: list[tuple[Probe, list[int]]], logits: Tensor, bitmask: Tensor, log_total: Tensor
) -> None:
    """Give the probes, for each of their rows, the top allowed tokens and the scripted one."""
    rows = [row for _, own in probes for row in own]
    log_p, vocab = (logits[rows] - log_total[rows, None]).clamp(min=LEAST_LOG_P), logits.shape[-1]
    counts = {probe: max(BRANCHES, 2 * probe.job.beams) for probe, _ in probes}
    allowed = allowed_tokens(bitmask[rows], vocab)
    top, tokens = log_p.where(allowed, -inf).topk(min(max(counts.values()), vocab))
    steps = [(p, token) for p, own in probes for _, token in zip_longest(own, p.script[: len(own)])]
    scripted = log_p.gather(-1, tokens.new_tensor([[token or 0] for _, token in steps]))
    found = zip(steps, tokens.tolist(), top.tolist(), scripted[:, 0].tolist(), strict=True)
    for (probe, token), top_ids, top_log_p, scripted_log_p in found:
        best = zip(top_ids[: counts[probe]], top_log_p, strict=False)
        probe.branches.append({each: value for each, value in best if value > -inf})
        if token is not None:
            probe.branches[-1][token] = scripted_log_p


class ValueSearch:
    def __init__(self, path: DecodePath, grammars: Grammars, lookahead: int) -> None:
        assert isinstance(path.matcher, GroundedMatcher)
        self._path, self._matcher, self._grammars = path, path.matcher, grammars
        self._lookahead, self._root = lookahead, _Node(path.matcher.cursor)
        self._nodes: dict[Tokens, _Node] = {(): self._root}
        self._greedy: dict[Tokens, int] = {}  # the greedy token after each expanded node
        self._finished: list[_Node] = []
        self._bound = -inf
        self._rounds = self._run()

    def probes(self) -> list[Probe]:
        """Return the probes for the next pass, or none once the path has taken the best value."""
        return next(self._rounds, [])

    def take(self, probe: Probe, steps: list[Step]) -> None:
        """Expand the probe's node, and the nodes after it for as long as its guess holds."""
        node = probe.node
        for at, (step, log_ps) in enumerate(zip(steps, probe.branches, strict=True)):
            self._greedy[node.tokens] = step.constrained
            for token, log_p in ({step.constrained: step.constrained_log_p} | log_ps).items():
                self._add(node, step._replace(constrained=token, constrained_log_p=log_p))
            following = probe.script[at : at + 1] if probe.script else (step.constrained,)
            child = self._nodes.get(node.tokens + following)
            if not child or list(following) != probe.speculated[at : at + 1] or not following:
                return
            if not self._is_open(node := child):
                return

    def _run(self) -> Generator[list[Probe], None, None]:
        while self._is_open(last := self._along_the_greedy_tokens()):
            yield [self._probe(last, guess=True)]
        self._raise_the_bound()
        beams, scripts = self._path.job.beams, []
        if any(map(self._is_open, self._nodes.values())):
            scripts = self._nearest_names(2 * beams)
        if scripts:  # far entries pay up to `nearness`, so a near one can win from further back
            self._bound -= self._root.cursor.grounding.nearness
        while probes := [probe for each in scripts if (probe := self._probe_along(each))][:beams]:
            yield probes
        for _ in range(MOST_ROUNDS):
            self._raise_the_bound()
            best = nlargest(beams, filter(self._is_open, self._nodes.values()), lambda n: n.log_p)
            if not best:
                break
            yield list(map(self._probe, best))
        self._settle(last)

    def _add(self, parent: _Node, step: Step) -> None:
        tokens = (*parent.tokens, step.constrained)
        if tokens in self._nodes or not step.log_z > -inf:
            return
        if cursor := parent.cursor.after(self._grammars.tokens.texts[step.constrained]):
            node = _Node(
                cursor, tokens, (*parent.steps, step), parent.log_p + step.constrained_log_p
            )
            self._nodes[tokens] = node
            if self._has_ended(node):
                self._finished.append(node)

    def _has_ended(self, node: _Node) -> bool:
        return len(node.cursor.written) > len(self._root.cursor.written)

    def _is_open(self, node: _Node) -> bool:
        is_done = node.tokens in self._greedy or self._has_ended(node)
        return not is_done and node.log_p > self._bound and len(node.tokens) < self._path.room

    def _along_the_greedy_tokens(self) -> _Node:
        node = self._root
        while node.tokens in self._greedy:
            if not (child := self._nodes.get((*node.tokens, self._greedy[node.tokens]))):
                raise no_allowed_token()
            node = child
        return node

    def _raise_the_bound(self) -> None:
        self._bound = max((node.log_p for node in self._finished), default=-inf) - RIVAL

    def _nearest_names(self, count: int) -> list[Tokens]:
        cursor = self._root.cursor
        if not isinstance(cursor.texts, Names) or cursor.string:
            return []
        catalog, said = cursor.texts.catalog, request_of(cursor.grounding.example)
        names = (as_written(each.name, said, catalog) for each in nearest(catalog, said, count))
        tokens = map(self._grammars.tokens_of_value, names)
        return [tuple(each) for each in tokens if accepted_part(self._matcher, each) == each]

    def _probe_along(self, script: Tokens) -> Probe | None:
        """Return a probe at the script's first node that has not been scored, if it is a rival."""
        known = next(at for at in range(len(script), -1, -1) if script[:at] in self._nodes)
        node, rest = self._nodes[script[:known]], script[known:]
        is_rival = node.log_p > self._bound and len(script) < self._path.room
        if not is_rival or (not rest and node.tokens in self._greedy):
            return None
        probe = self._probe(node)
        probe.script, probe.speculated = rest, list(rest[: self._lookahead])
        return probe

    def _probe(self, node: _Node, guess: bool = False) -> Probe:
        matcher, path = self._matcher.fork(), self._path
        for token in node.tokens:
            matcher.accept_token(token)
        tokens = [*path.token_ids, *node.tokens]
        probe = Probe(path.prompt, tokens, job=path.job, matcher=matcher, search=self, node=node)
        if guess:
            probe.speculated = speculated(probe, self._grammars, self._lookahead)
        return probe

    def _settle(self, greedy: _Node) -> None:
        """Give the path the best value. Its probability is that of all the spellings found."""
        spellings: dict[Hashable, list[_Node]] = {}
        cursor = self._root.cursor
        texts, at = cursor.texts, len(cursor.written)
        for node in sorted(self._finished, key=lambda node: -node.log_p):
            text = node.cursor.written[at].text
            meant = texts.catalog.values_named(text) if isinstance(texts, Names) else text
            spellings.setdefault(meant, []).append(node)
        totals = [
            (own[0].cursor.written[at], float(np.logaddexp.reduce([n.log_p for n in own])), own[0])
            for own in spellings.values()
        ]
        best = nlargest(CANDIDATES, totals, lambda t: t[1] - cursor.grounding.penalty(*t[0]))
        self._path.candidates += [{}] * (at - len(self._path.candidates))  # values not searched
        self._path.candidates.append(
            {each.text: round(min(log_p, 0), 6) for each, log_p, _ in best}
        )
        for step in (best[0][2] if best else greedy).steps:
            self._path.take(step)
