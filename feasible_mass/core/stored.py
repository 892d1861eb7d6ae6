"""The base of the typed models that are kept as JSON files."""

from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from feasible_mass.core.errors import InputError
from feasible_mass.core.files import read_object, write_object

T = TypeVar("T")
Omitted = Annotated[T | None, Field(exclude_if=lambda value: value is None)]  # not written if None
IfAny = Annotated[T, Field(exclude_if=lambda value: not value)]  # not written if empty


class Stored(BaseModel):
    """A field that is added later needs a default, so that older files still open."""

    model_config = ConfigDict(frozen=True, protected_namespaces=(), defer_build=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_object(path))
        except ValidationError as error:
            raise InputError(
                f"{path}: its parts do not fit together ({first_problem(error)}). Restore the file."
            ) from None

    def write(self, path: Path) -> None:
        write_object(path, self.model_dump())

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def first_problem(error: ValidationError) -> str:
    """Return the path and the cause of the first fault."""
    first = error.errors()[0]
    if first["type"] == "missing":
        return f"{_path(first['loc'][:-1])}: {first['loc'][-1]!r} is a required property"
    return f"{_path(first['loc'])}: {first['msg']}"


def _path(keys: tuple[int | str, ...]) -> str:
    return "$" + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
