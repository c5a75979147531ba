"""`tokext init`."""

from pathlib import Path

from tokext_assets.config.corpus_choice import DEMO_TEXT
from tokext_assets.utils.files import write_bytes

TEMPLATES = Path(__file__).parent / "templates"


def init(folder: Path, samples: bool) -> dict[Path, bool]:
    """Returns each file, with whether it was written. One that is there stays."""
    templates = {name: TEMPLATES / name for name in ("tokext.yaml", "workspace.yaml")}
    templates["languages/README.md"] = TEMPLATES / "languages.md"
    if samples:
        templates |= {f"data/{name}": DEMO_TEXT / name for name in ("hindi.txt", "english.txt")}
    written = {}
    for name, template in templates.items():
        path = folder / name
        written[path] = not path.exists()
        if written[path]:
            write_bytes(path, template.read_bytes())
    return written
