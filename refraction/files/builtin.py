"""The example catalogs and policies that ship with the package."""

from pathlib import Path

from refraction.errors import RefractionError
from refraction.files.reading import DATA_SUFFIXES

BUILTIN = "builtin:"

_FOLDERS = {"catalog": "", "policy": "policies"}


def builtin_files(kind: str = "catalog") -> dict[str, Path]:
    package = Path(__file__).parent.parent
    # The wheel has the folder inside the package, and a checkout has it beside the package.
    folder = package / "catalogs" if (package / "catalogs").is_dir() else package.parent / "catalogs"
    return {file.stem: file for file in sorted((folder / _FOLDERS[kind]).glob("*")) if file.suffix in DATA_SUFFIXES}


def builtin_path(source: str, kind: str, error: type[RefractionError]) -> Path:
    files = builtin_files(kind)
    if path := files.get(source.removeprefix(BUILTIN)):
        return path
    raise error(f"{source}: there is no such built-in {kind}, only {', '.join(files)}")
