"""Edits in words."""

from refraction.model.edits import Edit
from refraction.model.values import show_path, show_value


def describe(edit: Edit) -> str:
    """An edit as a short imperative, with no full stop."""
    place, before, after = show_path(edit.path), show_value(edit.before), show_value(edit.after)
    match edit.kind:
        case "parse":
            return f"Read {place or 'the call'} as shown"
        case "rename_tool":
            return f"Call {edit.after} in place of {before}"
        case "set_label":
            return f"Label step {edit.step} {edit.after}"
        case "set_arguments":
            return f"Pass the arguments as {after}"
        case "rename_argument":
            return f"Pass {before} as {edit.after}"
        case "add_argument":
            return f"Add {place}={after}"
        case "drop_argument":
            return f"Drop {place}={before}"
        case "set_value" | "set_reference":
            return f"Change {place} from {before} to {after}"
        case "insert_call":
            return f"Insert a call to {edit.after['call']['name']}"
        case "drop_call":
            return f"Drop step {edit.step}"
        case "move_call":
            return f"Move step {edit.step} to position {edit.after}"
