"""How much a catalog may hold. Past a limit, the loader refuses at once and names it."""

MAX_TOOLS = 50_000
MAX_FILE_BYTES = 256 * 1024 * 1024

MAX_DEPTH = 64
"""Schemas within schemas, lists of tools within lists, and the nesting of a default or a listed value."""

MAX_FILE_DEPTH = 256
"""Lists and objects in a YAML file. One level of a schema takes two of these."""

MAX_SCHEMA_NODES = 200_000
"""In one schema, counting a part that is shared, other than by `$ref`, each time that it is used."""

MAX_ALIASED_NODES = 2_000_000
"""What the aliases of a YAML file may add to it."""
