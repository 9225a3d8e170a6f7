"""A request's body among the arguments of its operation."""

from refraction.catalog.schema import Schema
from refraction.model.values import Json

Node = dict[str, Json]


def with_body(parameters: Node, body: Schema, *, name: str, required: bool) -> Node:
    """The body's properties become arguments. A body with none, or one that shares a name, is a single argument."""
    taken = parameters["properties"]
    forms = [_form(branch, taken, required) for branch in body.branches if branch.node.get("properties")]
    if not forms or any(key in taken for form in forms for key in form["properties"]):
        name = f"request_{name}" if name in taken else name
        forms = [{"properties": {name: body.node}, "required": [name] if required else []}]
    if len(forms) > 1:
        return {**parameters, "anyOf": forms}
    return {
        **parameters,
        **forms[0],
        "properties": {**taken, **forms[0]["properties"]},
        "required": [*parameters["required"], *forms[0]["required"]],
    }


def _form(branch: Schema, taken: Node, required: bool) -> Node:
    """One shape of the body, without the keywords that would count or refuse the operation's other parameters."""
    declared = branch.properties
    is_read_only = {name: any(part.node.get("readOnly") for part in declared[name].branches) for name in declared}
    properties = {name: declared[name].node for name in declared if not (name in taken and is_read_only[name])}
    needed = [name for name in branch.required if name not in taken and not is_read_only.get(name)]
    form: Node = {"properties": properties, "required": needed if required else []}
    if needed and not required:  # the body may be left out, but not half given
        form["dependentRequired"] = {name: [other for other in needed if other != name] for name in properties}
    if branch.extras is not None:
        form["additionalProperties"] = True if len(taken) else branch.extras.node or True
    return form
