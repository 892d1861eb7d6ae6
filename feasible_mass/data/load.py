"""Loads examples from files, folders, Hub data sets and `synthetic:` splits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Self

from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, LimitError, notice_once
from feasible_mass.core.records import Example, Json, Tool
from feasible_mass.data import synthetic
from feasible_mass.data.answer_forms import FORM_KEY
from feasible_mass.data.batches import BatchOutputs, is_batch_output
from feasible_mass.data.catalog_files import read_catalog
from feasible_mass.data.catalogs import CATALOGS_KEY, RowCatalogs, merged
from feasible_mass.data.chat import read_chat
from feasible_mass.data.files import is_padded_file, records_of
from feasible_mass.data.findings import (
    Finding,
    RemarkTally,
    notice_findings,
    remark,
    remarks_of_a_row,
)
from feasible_mass.data.readers import UnknownShapeError, as_chat
from feasible_mass.data.readers.columns import mapped
from feasible_mass.data.readers.datasets import is_bfcl, read_ground_truth
from feasible_mass.data.readers.traces import spans_in
from feasible_mass.data.responses import ID_KEYS
from feasible_mass.data.sources import NoSuchPartError, find_files
from feasible_mass.data.split_marks import SPLITS, of_one_split, take_mark
from feasible_mass.data.tools import read_tools, read_tools_file
from feasible_mass.grammar.grounding.names import with_catalogs

_OWN_ANSWER = (
    "the served model's own answer is not a reference, so the request stays a prompt for `label`. "
    "To teach another model with such answers, run `prepare --keep_own_answers`"
)


@dataclass
class Loader:
    """Streams examples, and collects findings about the rows.

    A row of a known shape that gives no example is skipped and reported. Invalid JSON or an unknown
    shape stops the command, unless `skip_unreadable` is set. These always stop it: an exceeded
    limit, a repeated id, a source with no usable row, and a bad BFCL row, since a benchmark must be
    whole.
    """

    tools_file: str | None = None  # tools for the rows that have none
    split: str | None = None  # which one to read, of a folder's or of those that rows mark
    skip_unreadable: bool = False
    form: Json | None = None  # the `answer_form` for the rows that have none
    replace_tools: bool = False  # use `tools_file` for every row
    catalog_files: dict[str, str] = field(default_factory=dict)  # a row's own take precedence
    keep_own_answers: bool = False  # treat a served model's answers in its log as references
    columns: dict[str, str] = field(default_factory=dict)  # the key of each field

    @classmethod
    def of(cls, config: Config, split: str | None) -> Self:
        return cls(
            config.tools,
            split,
            replace_tools=config.replace_tools,
            catalog_files=config.catalogs,
            columns=config.columns,
        )

    def __post_init__(self) -> None:
        if self.replace_tools and not self.tools_file:
            raise InputError("`replace_tools` needs a list of tools. Pass them as --tools.")
        self.skipped: list[Finding] = []
        self.marked_dev: list[Example] = []  # left out of a source that is read for training
        self._tools = read_tools_file(self.tools_file) if self.tools_file else []
        self.catalogs = {key: read_catalog(name, key) for key, name in self.catalog_files.items()}
        self._row_catalogs = RowCatalogs()
        self._remarks = RemarkTally()
        self._batches = BatchOutputs()
        self._found_columns: set[str] = set()

    @property
    def findings(self) -> list[Finding]:
        """The rows that were skipped, and what was ignored or changed in the others."""
        return [*self.skipped, *self._batches.unused(), *self._remarks.findings()]

    def without_batch_outputs(self, names: Sequence[str]) -> list[str]:
        """Drop the names of batch output files, and keep their responses for the other files."""
        paths = {name: Path(name).expanduser() for name in names}
        self._batches.search(paths.values())
        others = [name for name in names if paths[name] not in self._batches.only_outputs]
        for name in set(names) - set(others):
            list(self._records(paths[name]))  # reports its unreadable lines
        if names and not others:
            raise InputError(f"{names[0]} holds only a batch's output. Name its input file too.")
        return others

    def examples_of_each(self, names: Sequence[str]) -> list[Example]:
        """Return the examples of several sources, which may reuse each other's ids."""
        return [e for name in self.without_batch_outputs(names) for e in self.examples(name)]

    def examples(self, *names: str) -> Iterator[Example]:
        """Yield the examples of several sources. Each id may be used only once."""
        sources: dict[str, str] = {}
        labels: set[str] = set()
        for name in self.without_batch_outputs(names):
            before, skipped_before = len(sources), len(self.skipped)
            for example in self._read_source(name, labels):
                if example.id in sources:
                    raise InputError(
                        f"{example.source}: the id {example.id!r} is also used at "
                        f"{sources[example.id]}. Give each record its own."
                    )
                sources[example.id] = example.source
                yield example
            if len(sources) == before:
                if not (causes := [*self.skipped[skipped_before:], *self._batches.unused()]):
                    raise InputError(f"{name} holds only a batch's output. Name it only once.")
                first, *more = causes
                rest = f" No other row of {name} can be used either." if more else ""
                raise InputError(f"{first.source}: {first.reason}{rest}")

    def _read_source(self, name: str, labels: set[str]) -> Iterator[Example]:
        if name.startswith(synthetic.PREFIX):
            for example in synthetic.generate(name.removeprefix(synthetic.PREFIX)):
                example = with_catalogs(example, self.catalogs)
                yield replace(example, tools=self._tools) if self.replace_tools else example
            return
        tools_path = Path(self.tools_file).expanduser().resolve() if self.tools_file else None
        place, _, part = name.rpartition(":")
        named = SPLITS.get(part.lower()) if place and not Path(name).expanduser().exists() else None
        files, is_by_marks = self._files(name, place if named else None, tools_path)
        self._batches.search(files.values())
        self._found_columns.clear()

        def examples() -> Iterator[Example]:
            for label, path in files.items():
                labels.add(label := str(path) if label in labels else label)
                yield from self._read_file(path, label)
            self._check_columns(name)

        if is_by_marks:
            yield from of_one_split(list(examples()), place, str(named), is_named=True)
        elif named:  # the files' names have chosen it, so only rows marked otherwise are left out
            found = list(examples())
            is_mixed = len({each.split or named for each in found}) > 1
            yield from (
                of_one_split(found, place, named, False, unmarked=named) if is_mixed else found
            )
        elif self.split:
            found = list(examples())
            self.marked_dev += (each for each in found if each.split == "dev" != self.split)
            yield from of_one_split(found, name, self.split, is_named=False)
        else:
            yield from examples()

    def _files(
        self, name: str, place: str | None, exclude: Path | None
    ) -> tuple[dict[str, Path], bool]:
        """Return the files, and whether the split that follows `place` is left to their rows."""
        if place and Path(place).expanduser().is_file():
            return find_files(place, None), True
        try:
            return find_files(name, self.split, exclude), False
        except NoSuchPartError:
            if not place:
                raise
        return find_files(place, self.split, exclude), True

    def _check_columns(self, name: str) -> None:
        """Refuse a key that no row has. Another source of the command may need no columns."""
        missing = [field for field in self.columns if field not in self._found_columns]
        has_a_request = self.columns.keys() & {"prompt", "messages"}
        if missing and (
            self._found_columns or not (has_a_request or self.split in ("dev", "test"))
        ):
            key = self.columns[missing[0]]
            raise InputError(
                f"{name}: no row has the key `{key}`. Correct --columns {missing[0]}=."
            )
        if missing and self.split not in ("dev", "test"):
            notice_once(f"{name}: no row has a key that --columns names, so it is read as it is.")

    def _read_file(self, path: Path, label: str) -> Iterator[Example]:
        """A record without an id is named by the file's label and its position, as in `logs-7`."""
        ground_truth, from_arrow = cache(partial(read_ground_truth, path)), is_padded_file(path)
        for number, (source, record) in enumerate(self._records(path), 1):
            if is_batch_output(record) and path.is_file():
                continue
            record = self._batches.joined({k: v for k, v in record.items() if v is not None})
            id_keys = ("id",) if record.keys() & {"messages", "completion"} else ID_KEYS
            record_id = next((str(record[k]) for k in id_keys if k in record), f"{label}-{number}")
            if is_bfcl(record):
                record |= {"id": record_id, "ground_truth": ground_truth().get(record_id)}
            try:
                with remarks_of_a_row() as remarks:
                    examples = self._read_row(record, record_id, source, from_arrow)
            except InputError as error:
                is_unknown = isinstance(error, UnknownShapeError) and not self.skip_unreadable
                if is_unknown or isinstance(error, LimitError) or is_bfcl(record):
                    raise type(error)(f"{source}: {error}") from None
                self._skip(source, error, record_id)
            else:
                self._remarks.add(remarks, source, record_id)
                yield from examples

    def _read_row(
        self, record: Json, record_id: str, source: str, from_arrow: bool
    ) -> list[Example]:
        fields, rest = mapped(record, self.columns)
        self._found_columns.update(key for key, value in fields.items() if value is not None)
        split = take_mark(rest, None if fields.get("split") == "" else fields.get("split"))
        form = {} if (own := record.get(FORM_KEY, self.form)) is None else {FORM_KEY: own}
        chat = as_chat(rest | form, fields, lambda tools: self._offer(read_tools(tools))) | form
        split = split or take_mark(chat)
        catalogs = merged(self.catalogs, self._row_catalogs.read(chat.get(CATALOGS_KEY)))
        examples = read_chat(
            chat, record_id=record_id, source=source, offer=self._offer, from_arrow=from_arrow
        )
        if _is_own_answer(record) and not self.keep_own_answers:
            remark(_OWN_ANSWER, "changed")
            examples = [replace(each.without_reference(), labelled_by=None) for each in examples]
        examples = [replace(each, split=split) for each in examples] if split else examples
        return [with_catalogs(each, catalogs) for each in examples]

    def _offer(self, own: list[Tool]) -> list[Tool]:
        if self.replace_tools or not own:
            return self._tools
        if self._tools and own != self._tools:
            remedy = "to use the file's, pass --replace_tools"
            remark(f"{self.tools_file}, because the row has tools of its own ({remedy})")
        return own

    def _records(self, path: Path) -> Iterator[tuple[str, Json]]:
        headings = {each for key in self.columns.values() for each in (key, key.split(".")[0])}
        records = records_of(path, self._skip if self.skip_unreadable else None, headings)
        return ((source, each) for source, record in records for each in spans_in(record))

    def _skip(self, source: str, error: InputError, record_id: str | None = None) -> None:
        self.skipped.append(Finding(source, record_id, "skipped", str(error)))


def load_examples(name: str, tools_file: str | None = None) -> list[Example]:
    """Return the examples of one source, and print its findings."""
    loader = Loader(tools_file)
    examples = list(loader.examples(name))
    notice_findings(loader.findings)
    return examples


def _is_own_answer(record: Json) -> bool:
    """Return whether this is a line of `serve --log` that the served model answered itself.

    A fallback's answer has no tax. If it was withheld, though, the reply's text is ours. A user who
    corrects an answer changes `labelled_by`.
    """
    match record:
        case {"labelled_by": author, "response": {"choices": [{"feasible_mass": dict(ours)}]}}:
            is_ours = ours.get("tax") is not None or bool(ours.get("withheld"))
            return is_ours and ours.get("answered_by") == author
    return False
