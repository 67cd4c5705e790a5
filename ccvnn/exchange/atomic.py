"""Writing a file so that it appears whole, or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def in_place_of(target: Path) -> Iterator[Path]:
    """Yield a path to write, and move the file to the target if all goes well."""
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{target} exists, and is not an ordinary file")
    if not target.resolve().parent.is_dir():
        raise FileNotFoundError(f"there is no folder {target.parent}")
    target = target.resolve()
    with tempfile.TemporaryDirectory(prefix=".ccvnn-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
