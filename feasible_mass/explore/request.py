"""What the page may ask for."""

from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.files import first_problem
from feasible_mass.data.json_records import check_is_text
from feasible_mass.explore.languages import LanguageKind

MOST_BYTES, MOST_PROMPT_TOKENS, MOST_NEW_TOKENS, MOST_SAMPLES = 128 * 1024, 4096, 256, 8


class PageRequest(BaseModel, frozen=True, extra="forbid"):
    prompt: str
    kind: LanguageKind
    grammar: str
    model: str = ""  # the first, unless named
    constrained: bool = True
    temperature: float = Field(1.0, ge=0, le=2)
    seed: int = Field(0, ge=0, le=2**48)
    tokens: list[Annotated[int, Field(ge=0)]] = []  # the output so far
    count: int = Field(1, ge=1, le=MOST_SAMPLES)  # of samples
    max_new_tokens: int = Field(MOST_NEW_TOKENS, ge=1, le=MOST_NEW_TOKENS)


def read_request(body: bytes) -> PageRequest:
    try:
        request = PageRequest.model_validate(strict_json.loads(body.decode()))
    except ValidationError as error:
        raise InputError(f"The request is refused: {first_problem(error)}.") from None
    except ValueError as error:
        raise InputError(f"The request is not JSON: {error}.") from None
    check_is_text(request.prompt)
    if len(request.tokens) > MOST_NEW_TOKENS:
        raise InputError(f"The output is past the limit of {MOST_NEW_TOKENS} tokens. Reset it.")
    return request
