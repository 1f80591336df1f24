"""Validated, immutable settings, and their versioned form on disk."""

import difflib
import json
from typing import Any, ClassVar, Self

import pydantic
from etils import epath

from jax_pruner import storage
from jax_pruner.errors import PrunerError


class Settings(pydantic.BaseModel):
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
        """Each setting that differs, as `name is ours, not theirs`."""
        found = []
        for name, ours in self:
            theirs = getattr(other, name)
            if isinstance(ours, Settings) and type(ours) is type(theirs):
                found += [f"{name}.{line}" for line in ours.differences(theirs)]
            elif ours != theirs:
                found.append(f"{name} is {ours!r}, not {theirs!r}")
        return found

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(str(key).lower(), cls.model_fields, n=1)
                known = f"the keys are {', '.join(cls.model_fields)}"
                hint = f"did you mean {close[0]!r}?" if close else known
                raise ValueError(f"unknown key {key!r}; {hint}")
        return values


class Stored(Settings):
    """Settings kept in a JSON file, which names its format and that format's version."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int]

    @classmethod
    def read(cls, path: epath.Path) -> Self:
        try:
            values = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise PrunerError(f"{path} is not valid JSON: {error}") from error
        if not isinstance(values, dict) or values.pop("format", None) != cls.FORMAT:
            raise PrunerError(f"{path} does not describe a {cls.FORMAT}")
        if (version := values.pop("version", None)) not in range(1, cls.VERSION + 1):
            raise PrunerError(
                f"{path} has format version {version}, and this release reads up to "
                f"{cls.VERSION}: upgrade jax-pruner"
            )
        return cls.parse(values, path)

    def write(self, path: epath.Path) -> None:
        header = {"format": self.FORMAT, "version": self.VERSION}
        storage.write_json(path, header | self.model_dump(mode="json"))
