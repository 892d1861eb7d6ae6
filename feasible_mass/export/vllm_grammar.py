"""A vLLM logits processor that holds every request to the grammar of an export.

`export` copies this file beside `grammar.json`. It needs only what vLLM brings.
"""

import json
from pathlib import Path
from typing import Any

import torch
import xgrammar
from transformers import AutoTokenizer
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor

EXPORT = Path(__file__).parent


class GrammarProcessor(LogitsProcessor):
    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        if getattr(vllm_config, "speculative_config", None):
            raise ValueError("this grammar cannot follow speculative decoding. Switch that off.")
        tokens = json.loads((EXPORT / "grammar_tokens.json").read_bytes())
        tokenizer, self._size = AutoTokenizer.from_pretrained(EXPORT), req_states.vocab_size
        options = {"vocab_size": self._size, "stop_token_ids": tokens["stop"]}
        texts = xgrammar.TokenizerInfo.from_huggingface(tokenizer, **options).decoded_vocab
        for index in tokens["hidden"]:  # a token that spells nothing is never allowed
            texts[index] = b""
        compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(texts, **options))
        tag = (EXPORT / "grammar.json").read_text(encoding="utf-8")
        self._grammar, self._tags = compiler.compile_structural_tag(tag), tokens["tags"]
        self._states, self._eos = req_states, tokenizer.eos_token_id
        self._slots: dict[int, tuple[xgrammar.GrammarMatcher, list[int]]] = {}

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        """A request that comes with a grammar, its own or vLLM's, is left to that."""
        self._slots.pop(req_idx, None)
        if sampling_params.structured_outputs is None:
            self._slots[req_idx] = xgrammar.GrammarMatcher(self._grammar), []
        return req_idx in self._slots

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        states, slots = self._states, ctx.expanded_idx_mapping.tolist()
        starts, ends = states.prompt_len.gpu.tolist(), states.total_len.gpu.tolist()
        bitmask = xgrammar.allocate_token_bitmask(len(slots), self._size)
        ended = []
        for row, slot in enumerate(slots):
            if slot not in self._slots:
                continue
            matcher, taken = self._slots[slot]
            new = states.all_token_ids.gpu[slot, starts[slot] + len(taken) : ends[slot]].tolist()
            taken += new
            is_on_course = all(not matcher.is_terminated() and matcher.accept_token(t) for t in new)
            if is_on_course and not matcher.is_terminated():
                matcher.fill_next_token_bitmask(bitmask, row)
            else:  # vLLM may not know the model's stop token as one
                ended.append(row)
        words = bitmask.to(logits.device)[..., None]
        bits = words >> torch.arange(32, dtype=torch.int32, device=logits.device) & 1
        allowed = bits.flatten(1)[:, : logits.shape[1]].bool()
        if len(self._tags) > 1:  # all are allowed only inside a string, where none belongs
            is_ours = torch.tensor([slot in self._slots for slot in slots], device=logits.device)
            allowed[:, self._tags] &= ~(allowed[:, self._tags].all(1) & is_ours)[:, None]
        allowed[ended] = False
        allowed[ended, self._eos] = True
        return logits.masked_fill_(~allowed, -torch.inf)
