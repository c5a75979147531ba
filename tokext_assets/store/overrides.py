"""The overrides that `tokext run` was given. They stay with a partition, so that the UI builds the same thing."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock

from tokext_assets.config.loading import Tree
from tokext_assets.files import read_versioned, write_json

FORMAT_VERSION = 1


@dataclass
class LanguageOverrides:
    by_method: dict[str, Tree] = field(default_factory=dict)
    last_run: list[str] = field(default_factory=list)
    """The methods of the language's latest run."""

    def of(self, method: str) -> Tree:
        """An arm that was never run follows the language's latest run, and so learns from the same text."""
        return self.by_method.get(method, self.by_method[self.last_run[0]] if self.last_run else {})


class OverrideStore:
    def __init__(self, home: Path) -> None:
        self.home, self.folder = home, home / "overrides"

    def languages(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.json"))

    def read(self, language: str) -> LanguageOverrides:
        path = self.folder / f"{language}.json"
        if not path.is_file():
            return LanguageOverrides()
        stored = read_versioned(path, FORMAT_VERSION)
        return LanguageOverrides(stored["by_method"], stored["last_run"])

    def remember(self, language: str, methods: list[str], overrides: Tree, pin_only: bool = False) -> None:
        """`pin_only` fixes what an arm inherited when it was first built, so that later runs of others leave it be."""
        with FileLock(self.home / "locks" / f"overrides-{language}.lock"):
            state = self.read(language)
            given = dict.fromkeys(methods, overrides)
            if pin_only:
                state.by_method = given | state.by_method
            else:
                state = LanguageOverrides(state.by_method | given, methods)
            write_json(self.folder / f"{language}.json", {"format_version": FORMAT_VERSION, **asdict(state)})
