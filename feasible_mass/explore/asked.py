"""What the page may ask for."""

from dataclasses import dataclass, field

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from feasible_mass import strict_json
from feasible_mass.data.embedded import check_is_text
from feasible_mass.errors import InputError
from feasible_mass.explore.languages import KINDS

MOST_BYTES, MOST_PROMPT_TOKENS, MOST_NEW_TOKENS, MOST_SAMPLES = 128 * 1024, 4096, 256, 8

_REQUEST = Draft202012Validator(
    {
        "type": "object",
        "required": ["prompt", "kind", "grammar"],
        "additionalProperties": False,
        "properties": {
            "prompt": {"type": "string"},
            "kind": {"enum": list(KINDS)},
            "grammar": {"type": "string"},
            "model": {"type": "string"},
            "constrained": {"type": "boolean"},
            "temperature": {"type": "number", "minimum": 0, "maximum": 2},
            "seed": {"type": "integer", "minimum": 0, "maximum": 2**48},
            "tokens": {"type": "array", "items": {"type": "integer", "minimum": 0}},
            "count": {"type": "integer", "minimum": 1, "maximum": MOST_SAMPLES},
            "max_new_tokens": {"type": "integer", "minimum": 1, "maximum": MOST_NEW_TOKENS},
        },
    }
)


@dataclass(frozen=True)
class Asked:
    prompt: str
    kind: str
    grammar: str
    model: str = ""  # the first, unless named
    constrained: bool = True
    temperature: float = 1.0
    seed: int = 0
    tokens: list[int] = field(default_factory=list)  # the output so far
    count: int = 1  # of samples
    max_new_tokens: int = MOST_NEW_TOKENS


def read_asked(body: bytes) -> Asked:
    try:
        values = strict_json.loads(body.decode())
    except ValueError as error:
        raise InputError(f"The request is not JSON: {error}.") from None
    if fault := best_match(_REQUEST.iter_errors(values)):
        raise InputError(f"The request is refused: {fault.json_path}: {fault.message[:200]}.")
    check_is_text(values["prompt"])
    if len(values.get("tokens", ())) > MOST_NEW_TOKENS:
        raise InputError(f"The output is past the limit of {MOST_NEW_TOKENS} tokens. Reset it.")
    whole = {key: int(values[key]) for key in ("seed", "count", "max_new_tokens") if key in values}
    return Asked(**values | whole | {"tokens": list(map(int, values.get("tokens", ())))})
