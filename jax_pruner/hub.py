"""A model's files, from a folder or fetched one by one from the Hugging Face Hub."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import huggingface_hub as hub
from huggingface_hub import errors as hub_errors

from jax_pruner.errors import PrunerError
from jax_pruner.storage import cache_folder


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: Path
    revision: str | None  # The Hub commit; None for a plain folder.

    @classmethod
    def open(
        cls, name: str | Path, revision: str | None = None, known_by: str = "config.json"
    ) -> Self:
        """Finds a model by a file that it must have.

        With a commit as `revision`, cached files cost no request.
        """
        if Path(name).is_dir():
            folder = Path(name).resolve()
            return cls(str(folder), folder, None)
        config = _fetch(str(name), known_by, revision)
        if config is None:
            raise PrunerError(f"{name} is neither a folder nor a model on the Hugging Face Hub")
        return cls(str(name), config.parent, config.parent.name)

    def find(self, filename: str) -> Path | None:
        """The local path of a file, downloaded if need be, or None if the model has none."""
        if (path := self.folder / filename).is_file():
            return path
        if self.revision is None:
            return None
        # The Hub's client forgets that a file is absent when it is behind a mirror. Without a
        # record of our own, each run would ask again, and would fail offline.
        absent = cache_folder() / "absent" / self.revision / filename
        if absent.exists() or hub.try_to_load_from_cache(
            self.name, filename, revision=self.revision
        ):
            return None
        if (fetched := _fetch(self.name, filename, self.revision)) is None:
            with contextlib.suppress(OSError):  # The cache may be read-only.
                absent.parent.mkdir(parents=True, exist_ok=True)
                absent.touch()
        return fetched

    def path(self, filename: str) -> Path:
        if path := self.find(filename):
            return path
        raise PrunerError(f"{self.name} has no {filename}")

    def json(self, filename: str) -> dict[str, Any]:
        try:
            return json.loads(self.path(filename).read_bytes())
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise self.error(filename, f"is not valid JSON: {error}") from error

    def error(self, filename: str, fault: str) -> PrunerError:
        """For a file that cannot be read. If it was downloaded, the message gives the remedy."""
        remedy = f"; delete {(self.folder / filename).resolve()}, and it is downloaded again"
        return PrunerError(f"{self.name}: {filename} {fault}{remedy if self.revision else ''}")


def _fetch(name: str, filename: str, revision: str | None) -> Path | None:
    try:
        return Path(hub.hf_hub_download(name, filename, revision=revision))
    except hub_errors.RemoteEntryNotFoundError:
        return None
    except hub_errors.HFValidationError as error:
        raise PrunerError(f"{name} is neither a folder nor a Hugging Face model name") from error
    except (hub_errors.HfHubHTTPError, hub_errors.LocalEntryNotFoundError) as error:
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        if isinstance(error, hub_errors.LocalEntryNotFoundError) and status == 404:
            return None
        cause = str(error).strip().splitlines()[0]
        raise PrunerError(
            f"{name} is not a folder, and its {filename} could not be downloaded: {cause}"
        ) from error
