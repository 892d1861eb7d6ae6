"""Writes an export, and checks it against its adapter."""

import gc
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import torch
import yaml
from transformers import AutoTokenizer, PreTrainedModel

from feasible_mass.core.call_rules import CallRules, RequestedRules
from feasible_mass.core.errors import InputError, notice
from feasible_mass.core.files import write_object, write_text
from feasible_mass.core.records import Example, Tool
from feasible_mass.core.staging import explained_writing
from feasible_mass.data import synthetic
from feasible_mass.data.checks import GrammarGapCheck
from feasible_mass.data.findings import notice_findings
from feasible_mass.data.synthetic.draft import generate_examples
from feasible_mass.engine.adapter_folder import (
    ADAPTER_FILE,
    CALIBRATION_FILE,
    CATALOGS_FILE,
    RESOLVED_CONFIG_FILE,
    SETTINGS_FILE,
    WEIGHTS_FILE,
    CatalogPaths,
    PeftSettings,
    grounding_keys,
)
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.log_z import log_feasible_mass
from feasible_mass.engine.sources import ModelSource, find_model
from feasible_mass.engine.weights import load_base, with_adapter
from feasible_mass.export import vllm
from feasible_mass.export.adapter_run import newest_adapter_run
from feasible_mass.export.folder import MANIFEST, ExportManifest, staged_export
from feasible_mass.export.gguf_file import check_can_write, convert, write_gguf
from feasible_mass.export.ollama import MODELFILE, modelfile
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grammars import Grammars, check_schemas_compile, structural_tag
from feasible_mass.serving.policy import calibration_of
from feasible_mass.training.loss import target_logits
from feasible_mass.training.rows import training_row

PROBES = 4
_ROOM_IN_OLLAMA = 4096  # tokens for a conversation, after the tools
TOLERANCE = 1e-3  # of a tax, and at least that many nats: float32 sums in another order


def export(
    folder: Path,
    out: Path,
    *,
    merge: bool,
    tools: list[Tool],
    requested: RequestedRules,
    overwrite: bool,
    precisions: Sequence[str] = (),
    converter: Path | None = None,
) -> str:
    """Write the export, on CPU and in float32, and return the command that serves it. A merged
    one gets a GGUF file for each of `precisions`, from llama.cpp's `converter` if there is one."""
    source, adapter = find_model(str(folder)), PeftSettings.read(folder / ADAPTER_FILE)
    if source.settings.tool_tokens and not merge:
        notice("vLLM serves no adapter with tool tokens, so it is merged into its base.")
        merge = True
    if not merge:
        vllm.check_can_serve(adapter)
    call_format = load_call_format(source)
    rules = replace(requested, adapter=source.settings.call_rules).resolve()
    if precisions and not converter:
        check_can_write(source.config, call_format)
    probes = _probes(tools)
    call_format.notice_unlearned([replace(probes[0], tools=tools)])
    _notice_other_measurement(folder, rules)
    command = vllm.serve_command(
        call_format.syntax, source.base, source.revision, None if merge else adapter, bool(tools)
    )
    with staged_export(out, overwrite) as staged:
        if tools:
            example = replace(probes[0], tools=tools, source="the tools")
            source.settings.notice_ungrounded([example])
            _write_grammar(staged, example, call_format, rules, source.settings.named_arguments)
        write_text(staged / "serve.sh", f'#!/bin/sh\ncd "$(dirname "$0")" && exec {command} "$@"\n')
        (staged / "serve.sh").chmod(0o755)
        changed = dict(call_format.record()) | asdict(rules)
        changed |= {"quantization": None, "base": source.base} if merge else {}
        source.settings.replace(**changed).write(staged / SETTINGS_FILE)
        _write_serving_defaults(staged, out, folder, source)
        with explained_writing(out, Exception):
            call_format.tokenizer.save_pretrained(staged)

        expected = _taxes(_unmerged(source), call_format, probes, rules)
        if merge:
            merged = _merged(source, call_format)
            with explained_writing(out, Exception):
                merged.save_pretrained(staged)
            for precision in precisions:
                if converter:
                    convert(converter, staged, staged / _gguf_name(precision), precision)
                else:
                    write_gguf(merged, call_format, staged / _gguf_name(precision), precision)
            del merged
        else:
            for name in (ADAPTER_FILE, WEIGHTS_FILE):
                shutil.copyfile(folder / name, staged / name)
        if precisions:
            _write_modelfile(staged, source, call_format, tools, _gguf_name(precisions[0]))
        manifest = ExportManifest(
            merged=merge,
            base=source.base,
            revision=source.commit,
            adapter_sha256=source.adapter_sha256,
            **asdict(rules),
            check=_check(staged, call_format, probes, rules, expected),
        )
        manifest.replace(files=sorted(p.name for p in staged.iterdir())).write(staged / MANIFEST)
    if source.quantization and not merge:
        notice(
            f"The adapter was trained on a base in {source.quantization.bits} bits, and vLLM will "
            "put it on the full one. --merge keeps the weights that it was trained on."
        )
    return command


def _gguf_name(precision: str) -> str:
    return f"model-{precision}.gguf"


def _write_serving_defaults(staged: Path, out: Path, folder: Path, source: ModelSource) -> None:
    """Write what `serve` takes from an adapter's folder besides its call settings."""
    keys = grounding_keys(folder)
    if files := keys.pop("catalogs", None):
        CatalogPaths.seen_from(out, files).write(staged / CATALOGS_FILE)
    if keys:
        write_text(staged / RESOLVED_CONFIG_FILE, yaml.safe_dump(keys, allow_unicode=True))
    if calibration_of(source):
        shutil.copyfile(folder / CALIBRATION_FILE, staged / CALIBRATION_FILE)


def _write_modelfile(
    staged: Path, source: ModelSource, call_format: CallFormat, tools: list[Tool], weights: str
) -> None:
    if not tools:
        notice("No Modelfile is written, since its template holds the tools. Pass --tools.")
        return
    if not call_format.syntax.is_plain:
        notice(f"No Modelfile is written for the syntax {call_format.syntax.name}.")
        return
    prompt = call_format.prompt_ids(Example("", [{"role": "user", "content": "-"}], tools, []))
    context = min(len(prompt) + _ROOM_IN_OLLAMA, source.context_length or sys.maxsize)
    write_text(staged / MODELFILE, modelfile(call_format, tools, weights, context))


def _notice_other_measurement(folder: Path, rules: CallRules) -> None:
    if run := newest_adapter_run(folder):
        scored = [data for data in run.results.data if not data.has_answer_forms]
        if scored and all(flags := [rules.flags_for(data.rules) for data in scored]):
            notice(
                f"The newest comparison of this adapter, {run.folder}, was made under other call "
                f"settings than this export's. To ship what was measured, pass {flags[0]}."
            )


def _probes(tools: list[Tool]) -> list[Example]:
    generated: list[Example] = []
    with suppress(InputError):  # no call could be generated, or there are no tools
        generated = generate_examples(tools[:PROBES], per_tool=1, max_tools=2, seed=0)
    return [e for e in (*generated, *synthetic.generate("test")) if len(e.calls) == 1][:PROBES]


def _write_grammar(
    staged: Path, example: Example, call_format: CallFormat, rules: CallRules, named: list[str]
) -> None:
    check_schemas_compile([example])
    notice_findings(GrammarGapCheck().findings(example))
    tag = structural_tag(call_format.grammar(example, rules, named), stands_alone=True)
    write_object(staged / "grammar.json", tag)
    request = vllm.request(example.messages, example.tools, tag, list(call_format.stop_ids))
    write_object(staged / "request.json", request)
    vllm.write_processor(staged, call_format)


def _unmerged(source: ModelSource) -> PreTrainedModel:
    gc.collect()  # so that two models are never in memory together
    model = load_base(source, "float32")
    return (with_adapter(model, source.adapter) if source.adapter else model).eval()


def _merged(source: ModelSource, call_format: CallFormat) -> PreTrainedModel:
    gc.collect()
    model = load_base(source, "float32")
    if getattr(model, "is_quantized", False):
        model = model.dequantize(torch.float32)  # the adapter has learned these weights' errors
    model = with_adapter(model, str(source.adapter)).merge_and_unload()
    model.generation_config.eos_token_id = list(call_format.stop_ids)
    return model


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
) -> dict[str, list[float]]:
    """Return both models' taxes, which must agree. The tokenizer loads as a server loads it."""
    served = replace(call_format, tokenizer=AutoTokenizer.from_pretrained(staged))
    if any(served.prompt_ids(example) != call_format.prompt_ids(example) for example in probes):
        raise InputError("the export's prompts differ from the adapter's, so nothing is written.")
    taxes = _taxes(_unmerged(find_model(str(staged))), served, probes, rules)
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
