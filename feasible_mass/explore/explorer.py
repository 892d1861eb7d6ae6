"""Answers the page's three requests: a grammar's graph, an output's next step, and samples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Annotated

import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor
from transformers import PreTrainedModel

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.catalog import Catalog
from feasible_mass.core.errors import InputError
from feasible_mass.core.files import first_problem
from feasible_mass.core.records import Example, Json, Message, ToolChoice
from feasible_mass.data.json_records import check_is_text
from feasible_mass.engine.engines import PlainEngine
from feasible_mass.engine.job import Continuation, Prompt
from feasible_mass.engine.log_z import allowed_tokens, log_mass
from feasible_mass.explore.languages import Language, LanguageKind, read_language
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.syntaxes import find_calls
from feasible_mass.grammar.grammars import Grammars, explained
from feasible_mass.grammar.grounding.names import with_ids
from feasible_mass.grammar.grounding.sources import Grounding
from feasible_mass.grammar.matcher import Matcher

_MOST_PROMPT_TOKENS, MOST_NEW_TOKENS, MOST_SAMPLES = 4096, 256, 8
_TOP, _TOP_ALLOWED = 8, 5  # a step shows this many top tokens, and top allowed tokens
_DEAD_END = "The grammar allows no token here. Give each rule a way to end."


class PageRequest(BaseModel, frozen=True, extra="forbid"):
    prompt: str
    kind: LanguageKind
    grammar: str
    model: str = ""  # empty for the first model
    constrained: bool = True
    tool_choice: ToolChoice | None = None  # in place of the command's
    temperature: float = Field(1.0, ge=0, le=2)
    seed: int = Field(0, ge=0, le=2**48)
    tokens: list[Annotated[int, Field(ge=0)]] = []  # the output so far
    count: int = Field(1, ge=1, le=MOST_SAMPLES)  # of samples
    max_new_tokens: int = Field(MOST_NEW_TOKENS, ge=1, le=MOST_NEW_TOKENS)


def read_request(body: bytes) -> PageRequest:
    try:
        request = PageRequest.model_validate(strict_json.loads(body.decode()))
    except ValidationError as error:
        raise InputError(f"The request is not valid: {first_problem(error)}.") from None
    except ValueError as error:
        raise InputError(f"The request is not JSON: {error}.") from None
    check_is_text(request.prompt)
    if len(request.tokens) > MOST_NEW_TOKENS:
        raise InputError(f"The output is over the limit of {MOST_NEW_TOKENS} tokens. Reset it.")
    return request


class Explorer:
    """Explores one model. It is not thread-safe: run one request at a time."""

    def __init__(
        self,
        name: str,
        model: PreTrainedModel,
        call_format: CallFormat,
        rules: CallRules,
        catalogs: dict[str, Catalog] | None = None,
        copy_arguments: Sequence[str] = (),
    ) -> None:
        self._name, self._model, self._format = name, model, call_format
        self._latest: tuple[PlainEngine, Continuation, Tensor] | None = None
        config = model.config.get_text_config()
        self._width = config.vocab_size
        self._context = getattr(config, "max_position_embeddings", None) or 2**31
        self._grammars = Grammars(call_format, self._width)
        self._read = lru_cache(4)(partial(read_language, catalogs=catalogs))
        self.rules = rules
        self._catalogs, self._copy_arguments = catalogs or {}, copy_arguments

    def graph(self, request: PageRequest) -> Json:
        language = self._language(request)
        drawing = language.graph and language.graph.drawing()
        return {
            "graph": drawing,
            "gaps": language.gaps,
            "warnings": language.warnings,
            "order": self._format.key_order,
            "grounded": self._grounded_note(language),
        }

    def step(self, request: PageRequest) -> Json:
        """Return the state after `request.tokens`, with the next token unless they have ended."""
        language, tokens = self._language(request), request.tokens
        if any(token >= self._width for token in tokens):
            raise InputError("A token is not in the model's vocabulary. Reset the output.")
        prompt, matcher = self._prompt(request, language), self._matcher(request, language)
        is_inside = all(not matcher.is_terminated() and matcher.accept_token(t) for t in tokens)
        text = self._format.text(tokens).rstrip("\ufffd")  # drop an unfinished character
        state = {
            "pieces": self._pieces(tokens),
            "is_inside": is_inside,
            "states": language.graph.states_after(text) if language.graph and is_inside else [],
            "ending": self._ending(request, language, tokens),
        }
        if state["ending"] or (request.constrained and not is_inside):
            return state | {"next": None}
        logits = self._logits_after(prompt + tokens)
        allowed = self._allowed([matcher])[0] if is_inside else None
        return state | {"next": self._draw(request, logits, allowed)}

    def samples(self, request: PageRequest) -> Json:
        language = self._language(request)
        prompt = Prompt(self._prompt(request, language))
        engine = PlainEngine(self._model, request.count, 0)
        matchers = {
            Continuation(prompt): self._matcher(request, language) for _ in range(request.count)
        }
        generator, endings = torch.Generator().manual_seed(request.seed), []
        while paths := list(matchers):
            allowed = self._allowed([matchers[p] for p in paths]) if request.constrained else None
            if allowed is not None and not allowed.any(-1).all():
                raise InputError(_DEAD_END)
            shares = _sampling_distribution(
                self._logits(engine, paths), allowed, request.temperature
            )
            drawn = torch.multinomial(shares, 1, generator=generator)[:, 0].tolist()
            for path, token in zip(paths, drawn, strict=True):
                path.token_ids.append(token)
                if request.constrained:
                    matchers[path].accept_token(token)
                if ending := self._ending(request, language, path.token_ids):
                    endings.append(ending)
                    del matchers[path]
        return {"samples": endings}

    @torch.inference_mode()
    def _logits(self, engine: PlainEngine, paths: list[Continuation]) -> Tensor:
        """Return the logits `(paths, vocab)` of each path's next token."""
        logits, rows = engine.logits(paths)
        return logits[[row for (row,) in rows]].float().cpu()

    def _logits_after(self, tokens: list[int]) -> Tensor:
        """Return the logits `(vocab,)`. The KV cache is kept, so one more token costs one step."""
        seen = None
        if self._latest:  # taken out, since a pass that fails leaves the cache half updated
            (engine, path, logits), self._latest = self._latest, None
            seen = [*path.prompt.token_ids, *path.token_ids]
        if seen != tokens:
            if seen == tokens[:-1]:
                path.token_ids.append(tokens[-1])
            else:
                engine, path = PlainEngine(self._model, 1, 0), Continuation(Prompt(tokens))
            logits = self._logits(engine, [path])[0]
        self._latest = engine, path, logits
        return logits

    def _draw(self, request: PageRequest, logits: Tensor, allowed: Tensor | None) -> Json:
        """Draw a token, and return the step's bars. `allowed` is None outside the grammar."""
        if request.constrained and allowed is not None and not allowed.any():
            raise InputError(_DEAD_END)
        before = logits.double().softmax(-1)
        mask = allowed if request.constrained else None
        after = _sampling_distribution(logits, mask, request.temperature)
        generator = torch.Generator().manual_seed(request.seed + len(request.tokens))
        sampled = int(torch.multinomial(after, 1, generator=generator))
        shown = {sampled, *before.topk(_TOP).indices.tolist()}
        measured: Json = {"tax": None, "allowed": None}
        if allowed is not None and (count := int(allowed.sum())):
            best = before.where(allowed, -1).topk(min(count, _TOP_ALLOWED))
            shown.update(best.indices.tolist())
            measured = {"tax": abs(float(log_mass(logits, allowed))), "allowed": count}
        bars = [
            {"id": token, "text": self._shown(token)}
            | {"before": float(before[token]), "after": float(after[token])}
            | {"allowed": allowed is None or bool(allowed[token])}
            for token in sorted(shown, key=lambda token: -float(before[token]))
        ]
        return measured | {"sampled": sampled, "bars": bars, "vocabulary": self._width}

    def _language(self, request: PageRequest) -> Language:
        rules = replace(self.rules, tool_choice=request.tool_choice or self.rules.tool_choice)
        return self._read(request.kind, request.grammar, self._format, rules)

    def _shown(self, token: int) -> str:
        """Return a token's text, with the bytes of an unfinished character as `\\xe2`."""
        if "\ufffd" not in (text := self._format.token_text.text_of(token)):
            return text
        return self._grammars.tokens.texts[token].decode(errors="backslashreplace")

    def _pieces(self, tokens: list[int]) -> list[str]:
        whole = len(tokens)
        while whole > len(tokens) - 3 and self._format.text(tokens[:whole]).endswith("\ufffd"):
            whole -= 1
        return [*self._format.token_text.pieces(tokens[:whole]), *map(self._shown, tokens[whole:])]

    def _ending(self, request: PageRequest, language: Language, tokens: list[int]) -> Json | None:
        """Return the output's text and what is wrong with it, or None if it has not ended."""
        text = self._format.text(tokens)
        closed_at = None if request.constrained else language.closed_at(text)
        if closed_at is not None or (tokens and tokens[-1] in self._format.stop_ids):
            problem = language.problem_of(text := text[:closed_at])
            calls = {} if problem else self._calls_in(text, request, language)
            return {"text": text, "problem": problem} | calls
        if len(tokens) >= request.max_new_tokens:
            return {"text": text, "problem": f"cut at {request.max_new_tokens} tokens"}
        return None

    def _prompt(self, request: PageRequest, language: Language) -> list[int]:
        example = self._example(request, language)
        self._format.notice_unlearned([example], self._name)
        prompt = self._format.prompt_ids(example)
        if len(prompt) > (most := min(_MOST_PROMPT_TOKENS, self._context - request.max_new_tokens)):
            raise InputError(
                f"The prompt has {len(prompt)} tokens with its tools, and the limit is {most}. "
                "Shorten it, or offer fewer tools."
            )
        return prompt

    def _example(self, request: PageRequest, language: Language) -> Example:
        messages = [Message(role="user", content=request.prompt)]
        return Example(
            "", messages, language.tools, [], source="The prompt", catalogs=self._catalogs
        )

    def _matcher(self, request: PageRequest, language: Language) -> Matcher:
        grounding = Grounding(self._example(request, language), self._copy_arguments)
        with explained():
            return self._grammars.matcher(
                language.grammar, grounding if self._grounded_note(language) else None
            )

    def _grounded_note(self, language: Language) -> str:
        notes = [f"{name} is one of {len(own)} entries" for name, own in self._catalogs.items()]
        notes += [f"{name} is a span of the prompt" for name in self._copy_arguments]
        return "; ".join(notes) if language.tools else ""

    def _calls_in(self, text: str, request: PageRequest, language: Language) -> Json:
        """Say if the text makes no call, or give its calls if a catalogue's ids change them."""
        example = self._example(request, language)
        calls = find_calls(text, example.schemas) if language.tools else []
        if (resolved := with_ids(calls, example)) != calls:
            return {"calls": strict_json.dumps(list(map(vars, resolved)))}
        return {"is_reply": True} if language.tools and not calls else {}

    def _allowed(self, matchers: list[Matcher]) -> Tensor:
        bitmask = self._grammars.full_bitmask(len(matchers))
        for row, matcher in enumerate(matchers):
            self._grammars.fill_along(matcher, [], bitmask, [row])
        return allowed_tokens(bitmask, self._width)


def _sampling_distribution(logits: Tensor, allowed: Tensor | None, temperature: float) -> Tensor:
    """Return the probabilities over the allowed tokens. Temperature 0 is greedy."""
    logits = logits.double() if allowed is None else logits.double().where(allowed, -torch.inf)
    if temperature == 0:
        return torch.nn.functional.one_hot(logits.argmax(-1), logits.shape[-1]).double()
    return ((logits - logits.amax(-1, keepdim=True)) / temperature).softmax(-1)
