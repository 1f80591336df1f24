"""Validated, immutable settings, and their versioned form on disk."""

import dataclasses
import difflib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar, Self

import pydantic

from jax_pruner import storage
from jax_pruner.errors import PrunerError, check_version


class Validated(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Any, source: object) -> Self:
        """Validates `values`; an error names `source` and the first key at fault."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = [str(source), ".".join(map(str, first["loc"]))]
            cause = first["msg"].removeprefix("Value error, ")
            raise PrunerError(": ".join([*filter(None, place), cause])) from error

    def differences(self, other: Self) -> list[str]:
        return differences(self, other)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        for name, section in cls.model_fields.items():
            inner = getattr(section.annotation, "__annotations__", {}).keys() - cls.model_fields
            if isinstance(values, dict) and (misplaced := sorted(inner & values.keys())):
                raise ValueError(f"unknown key {misplaced[0]!r}; it belongs under {name!r}")
        return _refuse_unknown_keys(values, cls.model_fields)

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _check_keys_of_dataclass(cls, values: Any, info: pydantic.ValidationInfo) -> Any:
        """A section may be a plain dataclass, for code that has to run without pydantic."""
        kind = cls.model_fields[str(info.field_name)].annotation
        if not dataclasses.is_dataclass(kind):
            return values
        return _refuse_unknown_keys(values, [field.name for field in dataclasses.fields(kind)])


class Stored(Validated):
    """Settings kept in a JSON file, which names its format and that format's version."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            values = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise PrunerError(f"{path} is not valid JSON: {error}") from error
        return cls.from_json(values, path)

    @classmethod
    def from_json(cls, values: Any, source: object) -> Self:
        values = dict(values) if isinstance(values, dict) else {}
        if values.pop("format", None) != cls.FORMAT:
            raise PrunerError(f"{source} does not describe a {cls.FORMAT}")
        check_version(source, version := values.pop("version", None), cls.VERSION)
        return cls.parse(cls.upgraded(values, version), source)

    @classmethod
    def upgraded(cls, values: dict[str, Any], version: int) -> dict[str, Any]:
        """The values of an earlier version, in this version's terms."""
        return values

    def to_json(self) -> dict[str, Any]:
        return {"format": self.FORMAT, "version": self.VERSION} | self.model_dump(mode="json")

    def write(self, path: Path) -> None:
        storage.write_json(path, self.to_json())


def differences(settings: object, other: object) -> list[str]:
    """Each setting that differs, as `name is ours, not theirs`."""
    found = []
    for name, ours in vars(settings).items():
        theirs = getattr(other, name)
        is_section = isinstance(ours, Validated) or dataclasses.is_dataclass(ours)
        if is_section and type(ours) is type(theirs):
            found += [f"{name}.{line}" for line in differences(ours, theirs)]
        elif ours != theirs:
            found.append(f"{name} is {ours!r}, not {theirs!r}")
    return found


def _refuse_unknown_keys(values: Any, keys: Collection[str]) -> Any:
    for key in values if isinstance(values, dict) else ():
        if key not in keys:
            close = difflib.get_close_matches(str(key).lower(), keys, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(keys)}"
            raise ValueError(f"unknown key {key!r}; {hint}")
    return values
