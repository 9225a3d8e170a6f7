"""The example catalogs that ship with the package."""

from pathlib import Path

from refraction.errors import CatalogError
from refraction.files.reading import DATA_SUFFIXES

BUILTIN = "builtin:"


def builtin_catalogs() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    # The wheel has the folder inside the package, and a checkout has it beside the package.
    folder = package / "catalogs" if (package / "catalogs").is_dir() else package.parent / "catalogs"
    return {file.stem: file for file in sorted(folder.glob("*")) if file.suffix in DATA_SUFFIXES}


def builtin_path(source: str) -> Path:
    catalogs = builtin_catalogs()
    if path := catalogs.get(source.removeprefix(BUILTIN)):
        return path
    raise CatalogError(f"{source}: there is no such built-in catalog, only {', '.join(catalogs)}")
