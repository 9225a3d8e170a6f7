import pytest

from refraction.catalog import Catalog
from refraction.model.policy import Mapping

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
KILN = {"type": "object", "properties": {"label": STRING, "heat": INTEGER}, "required": ["label"]}
ID = {"name": "id", "in": "path", "schema": INTEGER}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def content(schema, **fields):
    return {"content": {"text/plain": {"schema": STRING}, "application/json": {"schema": schema}}, **fields}


def document(paths, **schemas):
    return {"openapi": "3.0.3", "paths": paths, "components": {"schemas": schemas}}


def body_input(schema, required=True, **schemas):
    operation = {"parameters": [ID], "requestBody": content(schema, required=required)}
    return Catalog.load(document({"/kilns/{id}": {"put": operation}}, **schemas))["put_kilns_id"].input


def test_parameters_of_the_path_and_the_operation():
    own = [
        {"name": "unit", "in": "query", "required": True, "description": "Of heat.", "schema": STRING},
        {"name": "id", "in": "query", "schema": STRING},
        {"name": "Authorization", "in": "header", "required": True},
    ]
    item = {"parameters": [ID, {"name": "unit", "in": "query", "schema": INTEGER}], "get": {"parameters": own}}
    (tool,) = Catalog.load(document({"/{site}/kilns/{id}": item}))
    assert list(tool.input.properties) == ["site", "id", "unit", "query_id"]
    assert tool.input.required == ("site", "id", "unit")
    assert tool.input.properties["unit"].node == {**STRING, "description": "Of heat."}


def test_methods_give_effects():
    catalog = Catalog.load(document({"/a": {method: {} for method in ("get", "head", "post", "put", "delete")}}))
    assert [tool.effects for tool in catalog] == ["read_only", "read_only", None, None, "destructive"]


def test_a_closed_body_joins_the_other_parameters():
    schema = body_input(ref("Kiln"), Kiln={**KILN, "additionalProperties": False})
    assert (schema.required, schema.extras) == (("id", "label"), None)
    assert schema.accepts({"id": 1, "label": "a"})


def test_an_optional_body_is_absent_or_whole():
    schema = body_input(KILN, required=False)
    assert [schema.accepts({"id": 1, **body}) for body in ({}, {"heat": 9}, {"label": "a"})] == [True, False, True]


@pytest.mark.parametrize("body", [{"type": "array"}, {"type": "object"}, {"properties": {"id": STRING}}])
def test_a_body_that_cannot_be_spread_is_one_argument(body):
    assert body_input(body).required == ("id", "body")


def test_read_only_properties_are_not_asked_of_a_request():
    stamp = {**INTEGER, "readOnly": True}
    schema = body_input({"properties": {"id": stamp, "made": ref("Stamp")}, "required": ["id", "made"]}, Stamp=stamp)
    assert schema.required == ("id",)


def test_children_that_extend_the_union_of_themselves():
    schemas = {
        "Kiln": {**KILN, "oneOf": [ref("Gas"), ref("Wood")], "discriminator": {"propertyName": "label"}},
        "Gas": {"allOf": [ref("Kiln"), {"properties": {"burners": INTEGER}}]},
        "Wood": {"allOf": [ref("Kiln"), {"properties": {"cords": INTEGER}}]},
    }
    assert list(body_input(ref("Gas"), **schemas).properties) == ["id", "label", "heat", "burners"]
    either = body_input(ref("Kiln"), **schemas)
    assert len(either.branches) == 2
    assert (either.accepts({"id": 1, "label": "a", "cords": 2}), either.accepts({"id": 1})) == (True, False)


def test_outputs_come_from_successes_only():
    responses = {200: content(ref("Kiln")), "204": {}, "default": content({"properties": {"error": STRING}})}
    paths = {"/a": {"get": {"responses": responses}, "put": {"responses": {"404": content(KILN)}}}}
    read, replace = Catalog.load(document(paths, Kiln=KILN))
    assert (list(read.output.properties), replace.output) == (["label", "heat"], None)


def test_links_become_mappings(load):
    links = {
        "by id": {"operationId": "fire", "parameters": {"path.id": "$response.body#/kiln/id"}},
        "by pointer": {"operationRef": "#/paths/~1kilns~1{id}/post", "parameters": {"id": "$response.body#/all/0/n"}},
        "from the request": {"operationId": "fire", "parameters": {"id": "$request.path.id"}},
        "dangling": {"operationId": "absent"},
    }
    paths = {
        "/kilns": {"get": {"operationId": "find", "responses": {"200": {"links": links}}}},
        "/kilns/{id}": {"post": {"operationId": "fire", "parameters": [ID]}},
    }
    catalog = load(document(paths))
    assert catalog.mappings == (Mapping("kiln.id", "id", "find", "fire"), Mapping("all[0].n", "id", "find", "fire"))
    assert ["absent" in warning for warning in catalog.warnings] == [True]
    assert load([catalog]).mappings == catalog.mappings


def test_version_2():
    form = [{"name": "photo", "in": "formData", "type": "file", "required": True}]
    body = [
        {"name": "kiln", "in": "body", "required": True, "schema": {"$ref": "#/definitions/Kiln"}},
        {"$ref": "#/parameters/tags"},
    ]
    upload, create = Catalog.load(
        {
            "swagger": "2.0",
            "paths": {"/a": {"put": {"parameters": form}, "post": {"parameters": body}}},
            "parameters": {"tags": {"name": "tags", "in": "query", "type": "array", "items": STRING}},
            "definitions": {"Kiln": KILN},
        }
    )
    assert upload.input.required == ("photo",)
    assert list(create.input.properties) == ["tags", "label", "heat"]
    assert not create.input.accepts({"label": "a", "tags": [1]})


def test_a_document_in_several_files(write):
    write("paths/kilns.json", {"post": {"requestBody": content({"$ref": "../main.json#/components/schemas/Kiln"})}})
    main = write("main.json", document({"/kilns": {"$ref": "paths/kilns.json"}}, Kiln=KILN))
    for source in (main, main.parent):
        catalog = Catalog.load(source)
        assert (list(catalog["post_kilns"].input.properties), catalog.warnings) == (["label", "heat"], ())


def test_one_bad_operation(load):
    catalog = load(document({"/a": {"get": {}, "put": {"parameters": [{"$ref": "#/absent"}]}}}))
    assert (len(catalog), catalog.left_out) == (1, {"put_a"})
