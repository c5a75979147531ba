"""Where an export goes: a local folder, or an address such as `s3://`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tokext_assets.pipeline.arm import RESUME
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.outputs import earlier_output, staged_folder, warn_of_replacing
from tokext_assets.utils.remote import earlier_upload, is_address, refuse_credentials, uploaded_folder


@dataclass(frozen=True)
class Destination:
    folder: Path
    """As printed commands name it. For an address, that is its last part: what a download would be called."""
    address: str | None
    home: Path

    @classmethod
    def of(cls, target: str | Path, home: Path) -> "Destination":
        if is_address(given := str(target).removeprefix("file://")):
            refuse_credentials(given)
            return cls(Path(Path(given).name), given.rstrip("/"), home)
        if home in (folder := Path(given).expanduser().resolve()).parents:
            raise UserError(f"{folder} is inside tokext's own home. Choose a folder outside it.")
        return cls(folder, None, home)

    @property
    def relative(self) -> "Destination":
        """As the export's own files name it: from the working folder or, outside that, from its own parent."""
        here = Path.cwd().resolve()
        inside = self.folder.is_relative_to(here)
        return replace(self, folder=self.folder.relative_to(here) if inside else Path(self.folder.name))

    def check(self, marker: str) -> None:
        """Refuses a folder that holds other files, before any long work."""
        earlier_upload(self.address, marker) if self.address else earlier_output(self.folder, marker)

    @contextmanager
    def staged(self, marker: str, set_aside: Sequence[str] = ()) -> Iterator[Path]:
        """As `staged_folder`."""
        if self.address:
            with uploaded_folder(self.address, marker, self.home / RESUME, set_aside) as folder:
                yield folder
            return
        warn_of_replacing(self.folder, marker, lambda was: f"{was.get('language')}/{was.get('method')}", "folder")
        with staged_folder(self.folder, marker, set_aside) as folder:
            yield folder
