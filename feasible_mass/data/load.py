"""From what the user names to examples, and to the rows that give none."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Self

from feasible_mass.config.settings import Config
from feasible_mass.core.errors import InputError, LimitError, located
from feasible_mass.core.notices import notice_once
from feasible_mass.core.records import Example, Json
from feasible_mass.data import bfcl, readers, synthetic
from feasible_mass.data.answer_forms import FORM_KEY
from feasible_mass.data.chat import read_chat
from feasible_mass.data.embedded import check_is_text
from feasible_mass.data.findings import Finding, notice_findings
from feasible_mass.data.responses import ID_KEYS
from feasible_mass.data.sources import find_files, is_arrow, records_of
from feasible_mass.data.tools import read_tools_file


@dataclass
class Loader:
    """A row of a known shape that gives no example is skipped. Any other fault stops it."""

    tools_file: str | None = None  # for the rows that offer none
    split: str | None = None  # taken from a folder that has several
    skip_unreadable: bool = False
    skipped: list[Finding] = field(default_factory=list)
    form: Json | None = None  # for the rows that have none
    replace_tools: bool = False  # the file's tools are then for every row

    @classmethod
    def of(cls, config: Config, split: str | None) -> Self:
        return cls(config.tools, split, replace_tools=config.replace_tools)

    def __post_init__(self) -> None:
        if self.replace_tools and not self.tools_file:
            raise InputError("`replace_tools` has no tools to put in. Pass them as --tools.")
        self._tools = read_tools_file(self.tools_file) if self.tools_file else []

    def examples(self, *names: str) -> Iterator[Example]:
        """Yield the examples of files, folders or data sets. An id may be used only once."""
        sources: dict[str, str] = {}
        labels: set[str] = set()
        for name in names:
            before, skipped_before = len(sources), len(self.skipped)
            with_other_tools = 0
            for example in self._examples_of(name, labels):
                if example.id in sources:
                    raise InputError(
                        f"{example.source}: the id {example.id!r} is also used at "
                        f"{sources[example.id]}. Give each record its own."
                    )
                sources[example.id] = example.source
                if self._tools and not example.form and example.tools != self._tools:
                    if self.replace_tools:
                        example = replace(example, tools=self._tools)
                    else:
                        with_other_tools += 1
                yield example
            if with_other_tools and not name.startswith(synthetic.PREFIX):
                self._notice_other_tools(name, with_other_tools, len(sources) - before)
            if len(sources) == before:
                first, *more = self.skipped[skipped_before:]
                first = next((each for each in more if each.source == first.source), first)
                rest = f" No other row of {name} can be used either." if more else ""
                raise InputError(f"{first.source}: {first.reason}{rest}")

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
            yield from synthetic.generate(name.removeprefix(synthetic.PREFIX))
            return
        for label, path in find_files(name, self.split, tools_path).items():
            labels.add(label := str(path) if label in labels else label)
            yield from self._read_file(path, label)

    def _read_file(self, path: Path, label: str) -> Iterator[Example]:
        answers, from_arrow = cache(partial(bfcl.read_ground_truth, path)), is_arrow(path)
        records = records_of(path, self._skip if self.skip_unreadable else None)
        for number, (source, record) in enumerate(records, 1):
            record = {key: value for key, value in record.items() if value is not None}
            record_id = _id(record, f"{label}-{number}")
            if {"question", "function"} <= record.keys() and "messages" not in record:
                with located(source):
                    check_is_text(record)
                    yield bfcl.read_bfcl(record, record_id, source, answers())
            else:
                yield from self._read(record, record_id, source, from_arrow)

    def _read(self, record: Json, record_id: str, source: str, from_arrow: bool) -> list[Example]:
        may_skip = self.skip_unreadable
        try:
            reader, may_skip = readers.reader_for(record), True
            form = record.get(FORM_KEY, self.form)
            chat = reader(record) | ({} if form is None else {FORM_KEY: form})
            read = list(read_chat(chat, record_id, source, self._tools, from_arrow))
        except InputError as error:
            if isinstance(error, LimitError) or not may_skip:
                raise type(error)(f"{source}: {error}") from None
            self._skip(source, error, record_id)
            return []
        self.skipped += [each for each in read if isinstance(each, Finding)]
        return [each for each in read if isinstance(each, Example)]

    def _skip(self, source: str, error: InputError, record_id: str | None = None) -> None:
        self.skipped.append(Finding(source, record_id, "skipped", str(error)))


def _id(record: Json, default: str) -> str:
    keys = ("id",) if record.keys() & {"messages", "completion"} else ID_KEYS
    return next((str(record[key]) for key in keys if key in record), default)


def load_examples(name: str, tools_file: str | None = None) -> list[Example]:
    loader = Loader(tools_file)
    examples = list(loader.examples(name))
    notice_findings(loader.skipped)
    return examples
