"""From what the user names to examples, and to the rows that give none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Self

from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, LimitError, located, notice_once
from feasible_mass.core.records import Example, Json, Tool
from feasible_mass.data import bfcl, readers, synthetic
from feasible_mass.data.answer_forms import FORM_KEY
from feasible_mass.data.batches import BatchOutputs, is_batch_output
from feasible_mass.data.catalog_files import read_catalog
from feasible_mass.data.catalogs import CATALOGS_KEY, RowCatalogs, merged
from feasible_mass.data.chat import read_chat
from feasible_mass.data.embedded import check_is_text
from feasible_mass.data.findings import Finding, notice_findings
from feasible_mass.data.remarks import RemarkTally, account_for, remark, remarks_of_a_row
from feasible_mass.data.responses import ID_KEYS
from feasible_mass.data.sources import find_files, is_padded_file, records_of
from feasible_mass.data.tools import read_tools_file
from feasible_mass.grammar.grounding.names import with_catalogs

_OWN_ANSWER = (
    "the served model's own answer is no reference, so the request stays a prompt for `label`. "
    "To teach another model with such answers, run `prepare --keep_own_answers`"
)


@dataclass
class Loader:
    """A row of a known shape that gives no example is skipped. Any other fault stops it."""

    tools_file: str | None = None  # for the rows that offer none
    split: str | None = None  # taken from a folder that has several
    skip_unreadable: bool = False
    skipped: list[Finding] = field(default_factory=list)
    form: Json | None = None  # for the rows that have none
    replace_tools: bool = False  # the file's tools are then for every row
    catalog_files: dict[str, str] = field(default_factory=dict)  # a row's own catalogues come first
    keep_own_answers: bool = False  # those of the model that wrote a server's log

    @classmethod
    def of(cls, config: Config, split: str | None) -> Self:
        return cls(
            config.tools, split, replace_tools=config.replace_tools, catalog_files=config.catalogs
        )

    def __post_init__(self) -> None:
        if self.replace_tools and not self.tools_file:
            raise InputError("`replace_tools` has no tools to put in. Pass them as --tools.")
        self._tools = read_tools_file(self.tools_file) if self.tools_file else []
        self._catalogs = {key: read_catalog(name, key) for key, name in self.catalog_files.items()}
        self._row_catalogs = RowCatalogs()
        self._remarks, self._batches = RemarkTally(), BatchOutputs()
        self._with_other_tools, self._has_other_tools = 0, False

    @property
    def findings(self) -> list[Finding]:
        """The rows that were skipped, and what was passed over or changed in the others."""
        return [*self.skipped, *self._batches.unused(), *self._remarks.findings()]

    def without_batch_outputs(self, names: Sequence[str]) -> list[str]:
        """Return the other names. Their requests will get their responses from those files."""
        paths = {name: Path(name).expanduser() for name in names}
        self._batches.search(paths.values())
        others = [name for name in names if paths[name] not in self._batches.only_outputs]
        for name in set(names) - set(others):
            list(records_of(paths[name], self._skip if self.skip_unreadable else None))
        if names and not others:
            raise InputError(f"{names[0]} is a batch's output alone. Name its input file with it.")
        return others

    def examples_of_each(self, names: Sequence[str]) -> list[Example]:
        """Return the examples of files that may use the same ids."""
        return [e for name in self.without_batch_outputs(names) for e in self.examples(name)]

    def examples(self, *names: str) -> Iterator[Example]:
        """Yield the examples of files, folders or data sets. An id may be used only once."""
        sources: dict[str, str] = {}
        labels: set[str] = set()
        for name in self.without_batch_outputs(names):
            before, skipped_before = len(sources), len(self.skipped)
            self._with_other_tools = 0
            for example in self._examples_of(name, labels):
                if example.id in sources:
                    raise InputError(
                        f"{example.source}: the id {example.id!r} is also used at "
                        f"{sources[example.id]}. Give each record its own."
                    )
                sources[example.id] = example.source
                yield example
            if self._with_other_tools and not name.startswith(synthetic.PREFIX):
                self._notice_other_tools(name, self._with_other_tools, len(sources) - before)
            if len(sources) == before:
                first, *more = [*self.skipped[skipped_before:], *self._batches.unused()]
                first = next((each for each in more if each.source == first.source), first)
                rest = f" No other row of {name} can be used either." if more else ""
                raise InputError(f"{first.source}: {first.reason}{rest}")

    def _with_our_tools(self, example: Example) -> Example:
        example = with_catalogs(example, self._catalogs)
        if not self._tools or example.form or example.tools == self._tools:
            return example
        if self.replace_tools:
            return replace(example, tools=self._tools)
        self._with_other_tools += 1
        return example

    def _notice_other_tools(self, name: str, count: int, total: int) -> None:
        which = f"{count} of {total} examples have tools of their own"
        if count == total:
            which = "every row has tools of its own"
        notice_once(
            f"{name}: {which}, which are kept in place of those in "
            f"{self.tools_file}. To use the file's for all, pass --replace_tools."
        )

    def _examples_of(self, name: str, labels: set[str]) -> Iterator[Example]:
        tools_path = Path(self.tools_file).expanduser().resolve() if self.tools_file else None
        if name.startswith(synthetic.PREFIX):
            generated = synthetic.generate(name.removeprefix(synthetic.PREFIX))
            yield from map(self._with_our_tools, generated)
            return
        files = find_files(name, self.split, tools_path)
        self._batches.search(files.values())
        for label, path in files.items():
            labels.add(label := str(path) if label in labels else label)
            yield from self._read_file(path, label)

    def _read_file(self, path: Path, label: str) -> Iterator[Example]:
        answers, from_arrow = cache(partial(bfcl.read_ground_truth, path)), is_padded_file(path)
        records = records_of(path, self._skip if self.skip_unreadable else None)
        for number, (source, record) in enumerate(records, 1):
            if path.is_file() and "custom_id" in record and is_batch_output(record):
                continue
            record = self._batches.joined({k: v for k, v in record.items() if v is not None})
            record_id = _id(record, f"{label}-{number}")
            with remarks_of_a_row() as remarks:
                if {"question", "function"} <= record.keys() and "messages" not in record:
                    with located(source):
                        check_is_text(record)
                        account_for(record, ("id", "question", "function"), "a row")
                        read = [
                            self._with_our_tools(
                                bfcl.read_bfcl(record, record_id, source, answers())
                            )
                        ]
                else:
                    read = self._read(record, record_id, source, from_arrow)
            self._remarks.add(remarks if read else (), source, record_id)
            yield from read

    def _read(self, record: Json, record_id: str, source: str, from_arrow: bool) -> list[Example]:
        may_skip = self.skip_unreadable
        try:
            reader, may_skip = readers.reader_for(record), True
            form = record.get(FORM_KEY, self.form)
            chat = reader(record) | ({} if form is None else {FORM_KEY: form})
            catalogs = merged(self._catalogs, self._row_catalogs.read(chat.get(CATALOGS_KEY)))
            read = list(read_chat(chat, record_id, source, self._offered, from_arrow))
        except InputError as error:
            if isinstance(error, LimitError) or not may_skip:
                raise type(error)(f"{source}: {error}") from None
            self._skip(source, error, record_id)
            return []
        self.skipped += [each for each in read if isinstance(each, Finding)]
        examples = [each for each in read if isinstance(each, Example)]
        if _is_own_answer(record) and not self.keep_own_answers:
            remark(_OWN_ANSWER, "changed")
            examples = [replace(each.without_reference(), labelled_by=None) for each in examples]
        examples = [with_catalogs(each, catalogs) for each in examples]
        if self._tools and not self.replace_tools:
            self._with_other_tools += sum(self._has_other_tools and not e.form for e in examples)
        return examples

    def _offered(self, own: list[Tool]) -> list[Tool]:
        """Return the tools of a row that has these of its own."""
        self._has_other_tools = bool(own) and own != self._tools
        return own if own and not self.replace_tools else self._tools

    def _skip(self, source: str, error: InputError, record_id: str | None = None) -> None:
        self.skipped.append(Finding(source, record_id, "skipped", str(error)))


def _is_own_answer(record: Json) -> bool:
    """Say whether this is a line of `serve --log` that the served model answered itself. A
    fallback's answer has no tax, but a withheld one has our words. Whoever corrects an answer
    changes `labelled_by`."""
    match record:
        case {"labelled_by": author, "response": {"choices": [{"feasible_mass": dict(ours)}]}}:
            is_ours = ours.get("tax") is not None or bool(ours.get("withheld"))
            return is_ours and ours.get("answered_by") == author
    return False


def _id(record: Json, default: str) -> str:
    keys = ("id",) if record.keys() & {"messages", "completion"} else ID_KEYS
    return next((str(record[key]) for key in keys if key in record), default)


def load_examples(name: str, tools_file: str | None = None) -> list[Example]:
    loader = Loader(tools_file)
    examples = list(loader.examples(name))
    notice_findings(loader.findings)
    return examples
