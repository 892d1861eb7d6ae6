"""What an adapter's folder records beside its weights."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self, get_args

from feasible_mass.core.call_rules import CallRules, RequestedRules
from feasible_mass.core.config import GROUNDING_KEYS, Config
from feasible_mass.core.config_file import read_config
from feasible_mass.core.errors import InputError, notice_once, some_of
from feasible_mass.core.files import IfAny, Omitted, Stored
from feasible_mass.core.records import (
    Example,
    Json,
    KeyOrder,
    Quantization,
    Schema,
    ToolChoice,
    schemas_of,
)
from feasible_mass.data.tools import read_tools
from feasible_mass.formats.call_format import CallFormatRecord
from feasible_mass.grammar.grounding.arguments import declared_places_in

ADAPTER_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
SETTINGS_FILE, RESOLVED_CONFIG_FILE = "call_format.json", "resolved_config.yaml"
CALIBRATION_FILE, CATALOGS_FILE = "calibration.json", "catalogs.json"
_TOKENIZER_FILES = (
    *("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "chat_template.jinja"),
    *("special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt"),
)


def shippable_files(folder: Path) -> list[Path]:
    """Return the files to publish. Checkpoints, logs and whatever quotes the data stay behind."""
    names = (ADAPTER_FILE, WEIGHTS_FILE, SETTINGS_FILE, CALIBRATION_FILE, *_TOKENIZER_FILES)
    return [folder / name for name in names if (folder / name).is_file()]


def resolved_config(folder: Path) -> Config:
    """Return the config that the adapter was trained with, or the defaults if it has none."""
    path = folder / RESOLVED_CONFIG_FILE
    return read_config(str(path) if path.is_file() else None)


def grounding_keys(folder: Path) -> Json:
    """Return the keys of training's config that say where values come from."""
    keys = resolved_config(folder).given(GROUNDING_KEYS)
    if (folder / CATALOGS_FILE).is_file():
        files = CatalogPaths.read(folder / CATALOGS_FILE).files.items()
        keys["catalogs"] = {name: os.path.normpath(folder.resolve() / at) for name, at in files}
    return keys


class CatalogPaths(Stored):
    """`catalogs.json`: the catalogues' paths relative to the model's folder, so that a copy of a
    project finds its own files."""

    format_version: int = 1
    files: dict[str, str]

    @classmethod
    def seen_from(cls, folder: Path, files: dict[str, str]) -> Self:
        paths = {name: Path(file).expanduser().absolute() for name, file in files.items()}
        whole = {name: path.parent.resolve() / path.name for name, path in paths.items()}
        return cls(
            files={name: os.path.relpath(at, folder.resolve()) for name, at in whole.items()}
        )


class PeftSettings(Stored):
    """The keys of PEFT's `adapter_config.json` that a card or a server depends on."""

    base_model_name_or_path: str
    r: int = 0
    rank_pattern: dict[str, int] | None = None
    modules_to_save: list[str] | None = None
    use_dora: bool = False


class AdapterSettings(CallFormatRecord):
    """`call_format.json`, which training and `export` write."""

    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool | None = None  # None where training's config left it unset
    trained_on_parallel_calls: Omitted[bool] = None
    trained_on_answers_alone: Omitted[bool] = None
    quantization: Quantization | None = None
    tool_prompt: Omitted[str] = None
    learned_tools: IfAny[list[Any]] = []
    tool_tokens: IfAny[dict[str, int]] = {}  # each one's text, with its id
    history_as_targets: IfAny[bool] = False  # it was trained on conversations, written that way
    named_arguments: IfAny[list[str]] = []  # for which it writes a catalogue's aliases, not ids
    copied_arguments: IfAny[list[str]] = []  # whose values were always in the conversation
    repeated_tools: IfAny[list[str]] = []  # that a reference called twice with the same arguments
    trained_on_results: Omitted[bool] = None
    grounded_replies: IfAny[bool] = False  # its references stated only what the conversation held
    trained_on_short_times: Omitted[bool] = None  # any without seconds, or a local date-time
    withheld_reply: Omitted[str] = None
    no_call_tools: IfAny[list[str]] = []
    base: Omitted[str] = None  # of a merged export

    @classmethod
    def of(cls, folder: Path) -> Self:
        """Read the folder's settings. An adapter that was trained elsewhere gets the defaults."""
        return cls.read(path) if (path := folder / SETTINGS_FILE).is_file() else cls()

    @property
    def is_tuned(self) -> bool:
        """Whether it was trained here, on calls."""
        return bool(self.model_fields_set) and not self.trained_on_answers_alone

    @property
    def learned_schemas(self) -> dict[str, Schema]:
        return schemas_of(read_tools(self.learned_tools))

    def notice_ungrounded(self, examples: Iterable[Example], model: str = "The adapter") -> None:
        """Warn of offered arguments for which it writes names, but no catalogue gives the ids."""
        offers = (
            {(*each.schemas, "", *each.catalogs): each for each in examples}
            if self.named_arguments
            else {}
        )
        bare = {
            str(place)
            for each in offers.values()
            for place in declared_places_in(each.schemas, dict.fromkeys(self.named_arguments, True))
            if not place.entry_in(each.catalogs)
        }
        if bare:
            notice_once(
                f"{model} writes names for {some_of(sorted(bare))}, and no catalogue turns them "
                "into ids here. Give it `catalogs`, or look the names up yourself."
            )

    def key_order(self, requested: KeyOrder | None = None) -> KeyOrder:
        """Return the requested order, or else the one that the model was trained on. A model with
        tool tokens writes keys in the order of mention, so the schema's would break its calls."""
        if requested not in (None, *get_args(KeyOrder)):
            raise InputError(f"key_order is {requested!r}. Give 'schema' or 'any'.")
        if self.tool_tokens:
            if requested == "schema":
                notice_once("A model with tool tokens writes keys in any order, whatever is asked.")
            return "any"
        return requested or ("schema" if self.model_fields_set else "any")

    @property
    def call_rules(self) -> CallRules | None:
        """The adapter's own rules, or None where it recorded nothing."""
        if not self.model_fields_set:
            return None
        if self.parallel_tool_calls is self.trained_on_parallel_calls is None:
            notice_once("One call is allowed. For several, set `parallel_tool_calls`.")
        trained = CallRules(parallel_tool_calls=bool(self.trained_on_parallel_calls))
        return RequestedRules(self.tool_choice, self.parallel_tool_calls, trained).resolve()
