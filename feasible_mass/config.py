"""A recipe: one flat YAML file in TRL's keys, plus the few that are this project's own."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

import yaml

from feasible_mass.errors import InputError, located
from feasible_mass.records import Json

DEFAULT_CONFIG = "configs/toolcall.yaml"
MARK_KEYS = ("free_text_arguments", "caseless_arguments")
NOTHING_TO_REPLACE_WITH = "`replace_tools` has no tools to put in. Pass them as --tools."
NO_TOKEN_IN_A_CONFIG = (
    "`hub_token` would end up in files. Remove it, and set HF_TOKEN or run `hf auth login`."
)


@dataclass
class PipelineArguments:
    """Data, the loss and decoding. The remaining keys are TRL's."""

    dataset_name: list[str] = field(
        default_factory=list, metadata={"help": "training files, or synthetic:train"}
    )
    eval_data: list[str] = field(
        default_factory=list, metadata={"help": "what `compare` reads without --data"}
    )
    dev_data: list[str] = field(
        default_factory=list, metadata={"help": "whose loss and tax are logged during training"}
    )
    dev_size: int | None = field(
        default=None, metadata={"help": "training examples to hold out, in place of dev_data"}
    )
    data_credit: list[str] = field(
        default_factory=list, metadata={"help": "for the model card: who made the training data"}
    )
    tools: str | None = field(
        default=None,
        metadata={"help": "an OpenAI, Anthropic or MCP list, for rows that offer none"},
    )
    replace_tools: bool = field(
        default=False, metadata={"help": "`tools` replaces the rows' own tools"}
    )
    tool_prompt: str | None = field(
        default=None,
        metadata={
            "help": "full: the tools as JSON; short: as an outline; none: the adapter learns "
            "them; auto: none where the data's tools are fixed, else full. Unset: full"
        },
    )
    short_prompt: bool = field(default=False, metadata={"help": "the same as tool_prompt: short"})
    call_syntax: str | None = field(
        default=None,
        metadata={"help": "under tool_prompt short or none: hermes, or llama's shorter bare JSON"},
    )
    choice_weight: float | None = field(
        default=None, metadata={"help": "of -log q, the choice among allowed tokens; unset: 1"}
    )
    mass_weight: float | None = field(
        default=None, metadata={"help": "of -log Z, the mass on allowed tokens; unset: 1"}
    )
    label_free: bool = field(
        default=False, metadata={"help": "train along the model's own output, with no references"}
    )
    free_text_arguments: list[str] = field(
        default_factory=list, metadata={"help": "where any text is right, as tool.argument"}
    )
    caseless_arguments: list[str] = field(
        default_factory=list, metadata={"help": "where case does not count, as tool.argument"}
    )
    tool_choice: Literal["required", "auto"] = field(
        default="required", metadata={"help": "required, or auto to allow a reply in plain text"}
    )
    parallel_tool_calls: bool | None = field(
        default=None,
        metadata={"help": "unset: the adapter's, or else true where a reference has several calls"},
    )
    max_new_tokens: int | None = field(
        default=None, metadata={"help": "unset: 128, or more where a file's references need it"}
    )
    decode_batch_size: int = field(default=64, metadata={"help": "most prompts decoded at once"})
    decode_batch_tokens: int = field(
        default=32_768, metadata={"help": "most tokens in the KV cache, outputs included"}
    )


def about(key: str) -> str | None:
    """The help text of one of this project's own keys."""
    return next((f.metadata["help"] for f in fields(PipelineArguments) if f.name == key), None)


def find_config(name: str) -> Path:
    """A recipe that ships with the package is found from any folder, unless one lies there too."""
    path = Path(name).expanduser()
    package = Path(__file__).parent
    shipped = [package / path, package.parent / path] if path.parent == Path("configs") else []
    return next((place for place in (path, *shipped) if place.exists()), path)


def read_config(name: str) -> Json:
    try:
        raw = find_config(name).read_bytes()
        values, document = yaml.safe_load(raw), yaml.compose(raw, yaml.SafeLoader)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}. Give --config a YAML file.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "Replace its no-break spaces." if "\xa0".encode() in raw else "Correct it."
        raise InputError(f"{name}:{line}: not valid YAML ({error.problem}). {hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InputError(f"{name}: not readable as YAML. Save it as text in UTF-8.") from None
    if document is None or not isinstance(values, dict):
        raise InputError(f"{name}: not a config. Write one `key: value` a line.")
    seen = set()
    for key, _ in document.value:
        if key.value in seen:
            line = key.start_mark.line + 1
            raise InputError(f"{name}:{line}: `{key.value}` is set twice. Keep one.")
        seen.add(key.value)
    return values


def read_scoring_keys(name: str) -> Json:
    """`tools`, `replace_tools` and the marks."""
    values, keys = read_config(name), ("tools", *MARK_KEYS)
    read = {key: values[key] for key in keys if values.get(key)}
    with located(name):
        others = (key for key in values if key not in ("replace_tools", "tool_prompt"))
        check_near_misses(dict.fromkeys(others), keys, cutoff=0.7)
        for key, value in read.items():
            items = value if isinstance(value, list) and key != "tools" else [value]
            if not all(isinstance(each, str) for each in items):
                raise InputError(f"`{key}` is {value!r}. Give {about(key)}.")
            read[key] = value if key == "tools" else items
        if not isinstance(replaces := values.get("replace_tools") or False, bool):
            raise InputError(f"`replace_tools` is {replaces!r}. Give true or false.")
    return read | {"replace_tools": replaces}


def listed(value: Any) -> list[str]:
    """A key that takes one value or several."""
    return list(map(str, value if isinstance(value, list) else [value] if value else []))


def check_near_misses(values: Json, keys: tuple[str, ...], cutoff: float) -> None:
    """Without TRL's keys at hand, only a near miss of one of `keys` counts as unknown."""
    check_keys((key for key in values if get_close_matches(str(key), keys, cutoff=cutoff)), keys)


def check_keys(keys: Iterable[Any], known: Iterable[str]) -> None:
    known = set(known)
    for key in keys:
        if key not in known:
            near = get_close_matches(str(key), known, n=1)
            remedy = f"Did you mean `{near[0]}`?" if near else "Remove it."
            raise InputError(f"unknown key `{key}`. {remedy}")
