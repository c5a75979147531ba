"""Finds the fastText vectors that `focus` names, downloading them if need be."""

import gzip
import os
import shutil
import tempfile
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

from tokext_assets.config.initialisers import Focus
from tokext_assets.config.languages import Language
from tokext_assets.utils.errors import NotFetchedError, UserError, first_line
from tokext_assets.utils.files import replacing
from tokext_assets.utils.notices import log

PUBLISHED_URL = "https://dl.fbaipublicfiles.com/fasttext/vectors-crawl/cc.{code}.300.bin.gz"


def vectors_file(settings: Focus, language: Language, fetch: bool = True) -> Path:
    url = settings.fasttext_url
    if url == "published":
        if not language.profile.fasttext:
            raise UserError(f"{language.name} has no fastText code. Add `fasttext` to its profile.")
        url = PUBLISHED_URL.format(code=language.profile.fasttext)
    cache = Path(os.environ.get("FASTTEXT_CACHE_DIR") or Path(tempfile.gettempdir()) / "fasttext")
    path = Path(settings.fasttext_model or cache / Path(urlsplit(url or "").path).name.removesuffix(".gz"))
    if not path.is_file():
        if not url:
            raise UserError(f"focus.fasttext_model, {path}, does not exist. Check it, or set focus.fasttext_url.")
        if not fetch:
            raise NotFetchedError(f"{path} has not been downloaded.")
        _download(url, path)
    return path


def _download(url: str, path: Path) -> None:
    log.info("downloading fastText vectors to %s", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with (
            replacing(path) as partial,
            urllib.request.urlopen(url, timeout=60) as response,
            partial.open("wb") as file,
        ):
            shutil.copyfileobj(
                gzip.GzipFile(fileobj=response) if urlsplit(url).path.endswith(".gz") else response, file
            )
    except (OSError, EOFError, ValueError) as error:
        raise UserError(f"focus.fasttext_url did not download: {first_line(error)}. Check it.") from error
