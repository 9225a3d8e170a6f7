"""How much a catalog may hold. Past a limit, the loader refuses at once and names it."""

MAX_TOOLS = 50_000

MAX_DEPTH = 64
"""Schemas within schemas, lists of tools within lists, and the nesting of a default or a listed value."""

MAX_SCHEMA_NODES = 200_000
"""In one schema, counting a part that is shared, other than by `$ref`, each time that it is used."""

MAX_DYNAMIC_SCOPES = 64
"""The copies of one definition, which needs one for each set of dynamic anchors that it is reached with."""
