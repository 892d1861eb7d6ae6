"""Let a larger model write the references of bare prompts, and keep those that are valid."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from feasible_mass.cli.flags import add_clients, add_key_flags, add_serving_config, serving_config
from feasible_mass.core.call_rules import CallRules, RequestedRules
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, notice, some_of
from feasible_mass.core.records import Example, Json, Sample
from feasible_mass.core.staging import check_output_file, staged_files
from feasible_mass.data.catalogs import CATALOGS_KEY
from feasible_mass.data.chat import as_record
from feasible_mass.data.checks import looks_like_a_call
from feasible_mass.data.files import beside, write_data
from feasible_mass.data.findings import Finding, notice_findings, write_findings
from feasible_mass.data.load import Loader
from feasible_mass.evaluate.endpoint import Endpoint, Refused
from feasible_mass.evaluate.runs.journal import Journal
from feasible_mass.evaluate.scoring.judge import reply_problem
from feasible_mass.formats.syntaxes import SYNTAXES
from feasible_mass.grammar.grounding.names import with_ids

if TYPE_CHECKING:
    from feasible_mass.evaluate.remote import Asker, Complete


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="prompts, in any form that `prepare` reads")
    add("--model", required=True, help="NAME@URL, or the folder or Hub id of a model")
    add("--out", type=Path, required=True, help=".jsonl, .jsonl.gz or .parquet")
    add_clients(parser)
    add_key_flags(parser, ["tools", "columns"])
    add_serving_config(parser)


def run(flags: argparse.Namespace) -> None:
    name, files, out = flags.model, flags.files, flags.out.expanduser()
    config, keys = serving_config(flags, [name])
    outputs, journal = [out, beside(out, "findings")], Journal(beside(out, "unfinished"))
    for path in outputs:
        check_output_file(path, flags.overwrite)
    loader = Loader(
        config.flags.get("tools"), catalog_files=config.catalogs, columns=config.columns
    )
    examples = list(loader.examples(*files))
    if not (bare := [each for each in examples if not (each.has_reference or each.absent)]):
        raise InputError(f"every example of {some_of(files)} has a reference. Give bare prompts.")
    asked = keys.get("tool_choice"), keys.get("parallel_tool_calls")
    rules = RequestedRules(*asked, CallRules("auto", True)).resolve()
    with resumable(journal):
        samples = asker_for(flags, config, keys, journal).samples(bare, rules)

    author = author_of(name)
    results = {sample.example.id: _labelled(sample, author) for sample in samples}
    rows = [results.get(example.id, example) for example in examples]
    kept = [each for each in rows if isinstance(each, Example)]
    refused = [each for each in rows if isinstance(each, Finding)]
    notice_findings(findings := [*loader.findings, *refused])
    if len(refused) == len(bare):
        journal.path.unlink(missing_ok=True)
        raise InputError(f"no answer of {name} is valid, so nothing is written. Use another model.")
    with staged_files(outputs, flags.overwrite) as (place, findings_place):
        write_data(place, map(as_record, kept))
        if findings:
            write_findings(findings_place, findings)
    journal.path.unlink(missing_ok=True)
    calling = sum(isinstance(each, Example) and bool(each.calls) for each in results.values())
    print(
        f"Wrote {len(kept)} examples to {out}. {len(bare) - len(refused)} of {len(bare)} prompts "
        f"are model-labelled, {calling} with calls. A valid label may be wrong, so read some."
    )


def asker_for(
    flags: argparse.Namespace,
    config: Config,
    keys: Json,
    journal: Journal,
    local_tokens: int | None = None,
) -> "Asker":
    """Return what sends requests to --model, be that behind a URL or local."""
    from feasible_mass.evaluate.remote import MAX_TOKENS, Asker, RemoteModel

    name, limit = flags.model, keys.get("max_new_tokens")
    if endpoint := Endpoint.named(name):
        model = RemoteModel(endpoint, dict(flags.remote_parameters))
        options = {"temperature": 0, "max_tokens": limit or MAX_TOKENS}
        return Asker(name, model, journal, options | model.parameters, flags.clients)
    options = {"temperature": 0, "max_tokens": limit or local_tokens}
    return Asker(name, _local_model(name, config, keys), journal, options, config.decode_batch_size)


def author_of(name: str) -> str:
    """Return the model's name without its URL or its path, which a data file should not hold."""
    if endpoint := Endpoint.named(name):
        return endpoint.model
    return Path(name).name if Path(name).is_dir() else name


@contextmanager
def resumable(journal: Journal) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if journal.path.exists():
            notice(f"\nThe answers so far are kept in {journal.path}. The same command resumes.")
        raise


def _labelled(sample: Sample, author: str) -> Example | Finding:
    example, output, judgement = sample.example, sample.output, sample.judgement
    is_reply = not (judgement.called or example.form)
    problem = judgement.problem or (is_reply and reply_problem(output.output, example))
    if is_reply and looks_like_a_call(output.output, example.schemas.keys()):
        problem = problem or "the reply looks like a call"
    if problem:
        return Finding(example.source, example.id, "skipped", f"its label is unusable: {problem}")
    calls = (
        SYNTAXES[str(output.syntax)].parse(output.output, example.schemas)
        if judgement.called
        else []
    )
    text = "" if calls else output.output.strip()
    calls = with_ids(calls, example)
    return replace(example, calls=calls, text=text, has_reference=True, labelled_by=author)


def _local_model(name: str, config: Config, keys: Json) -> "Complete":
    from feasible_mass.engine.scheduler import Ticket
    from feasible_mass.evaluate.model_names import find_models
    from feasible_mass.serving.completions import completion_of
    from feasible_mass.serving.request import ChatRequest
    from feasible_mass.serving.served_model import ServedModel

    model = ServedModel(find_models([name], config)[name], keys).load()

    def complete(example: Example, body: Json) -> tuple[Json, float]:
        try:
            turn = model.turn(ChatRequest.of(body | {CATALOGS_KEY: example.catalogs}))
            reply = model.answer(turn, Ticket())
            if reply.abstained:  # the words that replace a withheld call are not a label
                raise InputError(f"its answer is withheld: {reply.problem}.")
            return completion_of(name, turn, reply), 0.0
        except InputError as error:
            raise Refused(str(error)) from None

    return complete
