"""What a string stands for: an image, a sound, a film, a text or an address. To a schema they are all one type."""

from functools import cache
from typing import Literal, TypeAlias

from refraction.catalog.schema import Schema
from refraction.catalog.shape import CONTAINERS, types_agree
from refraction.catalog.tool import Tool
from refraction.model.lazy import lazy_pattern
from refraction.model.lexicon import FREE_TEXT, LOCATIONS
from refraction.model.names import stems
from refraction.model.values import Json, Path

MediaType: TypeAlias = Literal["image", "audio", "video", "text", "url"]

FILE_MEDIA = ("image", "audio", "video")
MEDIA_WORDS: dict[str, MediaType] = {
    "image": "image",
    "photo": "image",
    "picture": "image",
    "audio": "audio",
    "video": "video",
    "text": "text",
    "url": "url",
}
_PROSE = FREE_TEXT | {"prompt", "question", "context"}
"""Such a parameter can be given any result, as text."""
_FILE_NAME = lazy_pattern(r"(?:\S{0,2000}/)?([^\s/]{1,200})(\.[^\W_]{2,5})")
_ADDRESS = lazy_pattern(r"https?://\S++")


@cache
def _mime_types() -> dict[str, str]:
    """Return Python's own table of media types, so that a result does not depend on the machine's."""
    import mimetypes

    unofficial, official = mimetypes.MimeTypes().types_map
    return unofficial | official


def split_file(text: str) -> tuple[str, str] | None:
    """Return the stem and the media type of a file's name, such as `("cat", "image/png")`, or None."""
    match = _FILE_NAME.fullmatch(text) if len(text) < 2000 else None
    media_type = _mime_types().get(match[2].lower()) if match else None
    return (match[1], media_type) if match and media_type else None


def named_media_type(name: str, schema: Schema) -> MediaType | None:
    """Return the media type that a parameter or key is named for: `input_image_path` is an image, `image_id` not."""
    if schema.types != {"string"} or schema.choices:
        return None
    if declared := MEDIA_WORDS.get(str(schema.node.get("contentMediaType")).partition("/")[0]):
        return declared
    words = [word for word in stems(name) if not word.isdigit()]
    head = next((word for word in reversed(words) if word not in LOCATIONS), "")
    if words[-1:] == [head] or MEDIA_WORDS.get(head) in FILE_MEDIA:
        return MEDIA_WORDS.get(head)
    return "url" if words[-1:] == ["url"] else None


def output_path(tool: Tool | None, keys: Path) -> Path:
    """Return the key path that is read. For a whole result that has one key, it is that key."""
    only = tool.output.properties if tool and tool.output and not keys else {}
    return (*only,) if len(only) == 1 else keys


def output_media_type(tool: Tool | None, keys: Path = ()) -> MediaType | None:
    path = output_path(tool, keys)
    return named_media_type(str(path[-1]), tool.output.at(path)) if tool and tool.output and path else None


def keys_for(tool: Tool | None, name: str, schema: Schema) -> Path:
    """Return the key to read where a parameter cannot take a whole result: its namesake, or the only one."""
    if not tool or not tool.output or types_agree(tool.output.types, schema.types):
        return ()
    keys = (name,) if name in tool.output.properties else output_path(tool, ())
    return keys if keys and types_agree(tool.output.at(keys).types, schema.types) else ()


def output_suits(tool: Tool | None, keys: Path, name: str, schema: Schema) -> bool:
    """Whether nothing that is declared speaks against feeding a parameter from a result."""
    keys = keys or keys_for(tool, name, schema)
    types = (tool and tool.shape.types_at(keys)) or frozenset()
    is_printed = "string" in schema.types and (types.isdisjoint(CONTAINERS) or not _PROSE.isdisjoint(stems(name)))
    if not is_printed and not types_agree(types, schema.types):
        return False
    given, wanted = output_media_type(tool, keys), named_media_type(name, schema)
    return not given or not wanted or given in (wanted, "url") or (wanted == "url" and given != "text")


def value_suits(value: Json, name: str, schema: Schema) -> bool:
    """Whether a literal can be of a parameter's media type. A film is no text, and a sentence is no file."""
    wanted = named_media_type(name, schema)
    if not wanted or not isinstance(value, str):
        return True
    if (_ADDRESS.fullmatch(value) and wanted == "text") or (wanted == "url" and "/" in value):
        return True
    if file := split_file(value.rpartition(" ")[2] if wanted in FILE_MEDIA else value):
        given = file[1].partition("/")[0]
        return given == wanted or (given not in FILE_MEDIA and (wanted not in FILE_MEDIA or given != "text"))
    is_located = wanted == "url" or not LOCATIONS.isdisjoint((*stems(name), *schema.description_stems))
    return wanted == "text" or not is_located or any(mark in value for mark in "./\\:")
