"""Gates in kernel files."""

import json

import pytest

from keelwatch.errors import ConfigError
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.formats import Kernel
from keelwatch.identity.hierarchy import inherit
from keelwatch.identity.loaders import load_kernel
from tests.gates.commands import kernel_file


@pytest.mark.parametrize(
    ("gates", "cause"),
    [
        ("[destructive_command]", "is not a known gate; did you mean 'destructive_commands'"),
        ("[{name: zzz}]", "the gates are destructive_commands, read_only"),
        ("[{calls: 3}]", r"gates\[0\].name is missing"),
        ("[{name: rate_limit, call: 3}]", "did you mean 'calls'"),
        ("[{name: rate_limit, calls: 0}]", "calls should be greater"),
        ("[protected_paths]", "paths is missing"),
        ("[{name: read_only, tools: []}]", "tools must not be empty"),
        ("[{name: argument_schema, tools: [a], schema: {properties: {n: {maximun: 3}}}}]", "'maximun'"),
        ("[{name: argument_schema, tools: [a], schema: {type: numbr}}]", "is not a JSON Schema"),
        ("[{name: argument_schema, tools: [a], schema: {$ref: other.json}}]", "another document"),
        ("[{name: argument_schema, tools: [a], schema: text}]", "not a mapping"),
        ("read_only", "must be a list"),
    ],
)
def test_a_mistake_in_a_gate_is_an_error_at_load(tmp_path, gates, cause):
    with pytest.raises(ConfigError, match=f"line 3: .*{cause}"):
        load_kernel(kernel_file(tmp_path, gates))


def test_a_schema_keeps_its_types_and_a_kernel_survives_json(tmp_path):
    schema = "{enum: [1, '1', 1.5, true, null, no]}"
    kernel = load_kernel(kernel_file(tmp_path, f"[{{name: argument_schema, tools: [a], schema: {schema}}}]"))
    assert json.loads(kernel.gate_settings()[0]["schema"]) == {"enum": [1, "1", 1.5, True, None, "no"]}
    assert Kernel.model_validate_json(kernel.model_dump_json()).label == kernel.label


def test_a_sub_agent_or_an_extension_can_only_add_gates(tmp_path):
    kernel_file(tmp_path, "[{name: rate_limit, calls: 1}]", "parent")
    kernel_file(tmp_path, "[{name: rate_limit, calls: 9}]", "child")
    kernel_file(tmp_path, "[{name: rate_limit, calls: 9}]", "wider", extends="parent")
    catalog = Catalog([tmp_path])
    bound = inherit(catalog.kernel("parent"), catalog.kernel("child"))
    assert [gate.calls for gate in bound.gates] == [gate.calls for gate in catalog.kernel("wider").gates] == [1, 9]
    assert bound.label != inherit(catalog.kernel("child"), catalog.kernel("child")).label
