"""What the command line asked for."""

from dataclasses import dataclass, field
from pathlib import Path

import joblib

FEWEST_ROWS = 200


class UnavailableError(Exception):
    """A case lacks its data or a package, and is skipped."""


@dataclass(frozen=True)
class Settings:
    data: Path | None = None
    detection: Path | None = None
    device: str = "cpu"
    repeats: int = 3
    budget: float = 10.0  # a contender's seconds after which a case is not repeated
    scale: float = 1.0
    only_ours: bool = False
    threads: int = field(default_factory=joblib.cpu_count)

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), min(count, FEWEST_ROWS))

    def file(self, name: str, option: str = "data") -> Path:
        if (folder := getattr(self, option)) is None or not (folder / name).exists():
            raise UnavailableError(f"needs {name} in the folder given by --{option}")
        return folder / name
