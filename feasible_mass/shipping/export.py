"""Writes an export, and checks it against its adapter."""

import gc
import shutil
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import torch
from transformers import AutoTokenizer, PreTrainedModel

from feasible_mass.data import synthetic
from feasible_mass.data.files import read_object, write_object, write_text
from feasible_mass.data.findings import summary
from feasible_mass.data.survey import ToolSurvey
from feasible_mass.data.synthetic.drafts import draft_examples
from feasible_mass.decode import models
from feasible_mass.decode.grammars import Grammars, structural_tag
from feasible_mass.decode.schema_grammar import check_schemas_compile
from feasible_mass.errors import InputError, notice
from feasible_mass.formats.adapter_settings import (
    ADAPTER_FILE,
    SETTINGS_FILE,
    WEIGHTS_FILE,
    call_rules,
)
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.mass.reference import log_feasible_mass
from feasible_mass.records import CallRules, Example, Json, ToolChoice
from feasible_mass.report.model_notes import differing_flags
from feasible_mass.shipping import vllm
from feasible_mass.shipping.evidence import newest_evidence
from feasible_mass.shipping.export_folder import staging
from feasible_mass.training.rows import target_logits, training_row

PROBES = 4
_PROMPT_SETTINGS = ("tool_prompt", "learned_tools")
TOLERANCE = 1e-3  # of a tax, and at least that many nats: float32 sums in another order


def export(
    folder: Path,
    out: Path,
    merge: bool,
    tools: list[Json],
    tool_choice: ToolChoice | None,
    parallel: bool | None,
) -> str:
    """On CPU and in float32, where a merge loses nothing. Gives the command that serves it."""
    source, adapter = models.find_model(str(folder)), read_object(folder / ADAPTER_FILE)
    if not merge:
        vllm.check_can_serve(adapter)
    call_format = models.load_call_format(source)
    rules = call_rules(source.settings, tool_choice, parallel)
    probes = _probes(tools)
    call_format.notice_unlearned([replace(probes[0], tools=tools)])
    _notice_other_measurement(folder, rules)
    command = vllm.serve_command(
        call_format.syntax, source.base, source.revision, None if merge else adapter
    )
    manifest = {"merged": merge, "base": source.base, "revision": source.commit}
    manifest |= {"adapter_sha256": source.adapter_sha256, **asdict(rules)}
    with staging(out, manifest) as staged:
        if tools:
            _write_grammar(
                staged, replace(probes[0], tools=tools, source="the tools"), call_format, rules
            )
        write_text(staged / "serve.sh", f'#!/bin/sh\ncd "$(dirname "$0")" && exec {command} "$@"\n')
        (staged / "serve.sh").chmod(0o755)
        settings = call_format.settings() | asdict(rules)
        settings["quantization"] = None if merge else source.settings.get("quantization")
        settings |= {k: v for k, v in source.settings.items() if k in _PROMPT_SETTINGS}
        settings |= {"base": source.base} if merge else {}
        write_object(staged / SETTINGS_FILE, settings)
        call_format.tokenizer.save_pretrained(staged)

        expected = _taxes(_unmerged(source), call_format, probes, rules)
        if merge:
            _write_merged(source, call_format, staged)
        else:
            for name in (ADAPTER_FILE, WEIGHTS_FILE):
                shutil.copyfile(folder / name, staged / name)
        manifest["check"] = _check(staged, call_format, probes, rules, expected)
    if source.quantization and not merge:
        notice(
            f"The adapter was trained on a base in {source.quantization.bits} bits, and vLLM will "
            "put it on the full one. --merge keeps the weights that it was trained on."
        )
    return command


def _notice_other_measurement(folder: Path, rules: CallRules) -> None:
    if run := newest_evidence(folder):
        scored = [data for data in run.results["data"] if not data.get("has_answer_forms")]
        if scored and all(flags := [differing_flags(asdict(rules), data) for data in scored]):
            notice(
                f"The newest comparison of this adapter, {run.folder}, was made under other call "
                f"settings than this export's. To ship what was measured, pass {flags[0]}."
            )


def _probes(tools: list[Json]) -> list[Example]:
    drafts: list[Example] = []
    with suppress(InputError):  # no call could be drawn, or there are no tools
        drafts = draft_examples(tools[:PROBES], per_tool=1, max_tools=2, seed=0)
    return [e for e in (*drafts, *synthetic.generate("test")) if len(e.calls) == 1][:PROBES]


def _write_grammar(
    staged: Path, example: Example, call_format: CallFormat, rules: CallRules
) -> None:
    check_schemas_compile([example])
    for line in summary(ToolSurvey().findings(example)):
        notice(line)
    tag = structural_tag(call_format.grammar(example, rules))
    write_object(staged / "grammar.json", tag)
    request = vllm.request(example.messages, example.tools, tag, list(call_format.stop_ids))
    write_object(staged / "request.json", request)


def _unmerged(source: models.ModelSource) -> PreTrainedModel:
    gc.collect()  # so that two models are never in memory together
    model = models.load_base(source, "float32")
    return (models.with_adapter(model, source.adapter) if source.adapter else model).eval()


def _write_merged(source: models.ModelSource, call_format: CallFormat, staged: Path) -> None:
    gc.collect()
    model = models.load_base(source, "float32")
    if getattr(model, "is_quantized", False):
        model = model.dequantize(torch.float32)  # the adapter has learned these weights' errors
    model = models.with_adapter(model, str(source.adapter)).merge_and_unload()
    model.generation_config.eos_token_id = list(call_format.stop_ids)
    model.save_pretrained(staged)


@torch.no_grad()
def _taxes(
    model: PreTrainedModel, call_format: CallFormat, probes: list[Example], rules: CallRules
) -> list[float]:
    grammars, taxes = Grammars(call_format, model.config.get_text_config().vocab_size), []
    for example in probes:
        row = (torch.tensor(ids).long() for ids in training_row(example, call_format).values())
        logits, target = target_logits(model, *row)
        masks = grammars.bitmask_along(call_format.grammar(example, rules), target.tolist())
        if masks is not None:
            taxes.append(-log_feasible_mass(logits, masks).sum().item())
    return taxes


def _check(
    staged: Path,
    call_format: CallFormat,
    probes: list[Example],
    rules: CallRules,
    expected: list[float],
) -> Json:
    """The tokenizer is loaded as a server loads it, with no repair of its template."""
    served = replace(call_format, tokenizer=AutoTokenizer.from_pretrained(staged))
    if any(served.prompt_ids(example) != call_format.prompt_ids(example) for example in probes):
        raise InputError("the export's prompts differ from the adapter's, so nothing is written.")
    taxes = _taxes(_unmerged(models.find_model(str(staged))), served, probes, rules)
    gaps = [abs(new - old) for new, old in zip(taxes, expected, strict=True)]
    if not gaps or not all(g <= TOLERANCE * max(1, t) for g, t in zip(gaps, expected, strict=True)):
        raise InputError(
            f"the export's reference taxes, {taxes}, are not the adapter's, {expected}, so nothing "
            "is written. Check that training converged, or export without --merge."
        )
    notice(
        f"Checked on {len(gaps)} synthetic examples: the prompts' tokens are the adapter's, and "
        f"the reference tax differs by at most {max(gaps):.1e} nats."
    )
    return {"adapter_reference_tax": expected, "export_reference_tax": taxes}
