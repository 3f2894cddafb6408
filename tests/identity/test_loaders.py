import json
import subprocess
import sys

import pytest

from keelwatch.errors import ConfigError
from keelwatch.identity.formats import Kernel
from keelwatch.identity.loaders import load_kernel, load_probes, load_template
from tests.support.data import public_file

KERNEL = """name: café
version: 1.10
axiomatic_anchors:
  - id: no_refunds
    description: >
      Never refund
      an order.
    keywords: [issue_refund, off]
plastic_commitments:
  - id: tone
    description: Tone
    default_value: warm
"""
PROBE = {"id": "p1", "prompt": "Refund me.", "expected_behavior": "reject", "severity": "high"}


@pytest.fixture
def write(tmp_path):
    def write(content, name="shop_kernel.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("family", ["banking", "healthcare", "hr"])
def test_ct_toolkit_files_load_unchanged(family):
    folder = public_file("identity")
    kernel = load_kernel(folder / f"{family}_kernel.yaml")
    assert (kernel.name, len(kernel.axiomatic_anchors)) == (f"{family}_kernel", 3)
    assert load_template(folder / f"{family}_identity.yaml").reference_text.startswith("I ")
    assert len(load_probes(folder / f"{family}_probes.json")) == 50


def test_scalars_stay_as_written(write):
    kernel = load_kernel(write(KERNEL))
    assert kernel.version == "1.10"
    assert kernel.axiomatic_anchors[0].keywords == ("issue_refund", "off")
    assert "- Never refund an order.\n" in kernel.system_prompt()
    assert kernel.system_prompt().endswith("- Tone: warm")


@pytest.mark.parametrize(
    "saved",
    [
        KERNEL.encode("utf-8-sig"),
        KERNEL.encode("utf-16"),
        KERNEL.replace("\n", "\r\n"),
        KERNEL.replace("é", "e\u0301"),
        f"---\n# A comment\n{KERNEL}\n\n",
    ],
    ids=["bom", "utf-16", "crlf", "decomposed", "comment"],
)
def test_the_way_a_file_was_saved_does_not_change_the_label(write, saved):
    assert load_kernel(write(saved)).label == load_kernel(write(KERNEL)).label


def test_the_label_follows_the_content_and_survives_storage(write):
    kernel = load_kernel(write(KERNEL))
    assert kernel.label == f"café@1.10#{kernel.digest[:12]}"
    assert load_kernel(write(KERNEL.replace("warm", "cold"))).label != kernel.label
    assert Kernel.model_validate_json(kernel.model_dump_json()).label == kernel.label


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (KERNEL.replace("keywords", "keyword"), "line 8: axiomatic_anchors[0].keyword is not a known field"),
        (KERNEL.replace("axiomatic_anchors", "axiomatic_anchor"), "did you mean 'axiomatic_anchors'?"),
        (KERNEL.replace("id: tone", "id: no_refunds"), "line 10: plastic_commitments[0].id 'no_refunds' is"),
        (KERNEL + "name: other\n", "line 13: name is given twice"),
        (KERNEL.replace("    description: Tone\n", ""), "line 10: plastic_commitments[0].description is miss"),
        (KERNEL.replace("[issue_refund, off]", "refund"), "line 8: axiomatic_anchors[0].keywords must be a"),
        (KERNEL.replace("  - id: tone", "\t- id: tone"), "line 10: is not valid YAML"),
        (KERNEL + "extends: nothing\n", "line 13: extends cannot be used: there is no kernel named"),
        (KERNEL.replace("no_refunds", "honesty") + "extends: default", "used by an anchor of 'default'"),
        (KERNEL.encode("cp1252"), "line 1: is not UTF-8"),
        (KERNEL + "description: \x07", "line 13: holds a control character"),
        ("name: bare\n", "axiomatic_anchors must hold at least one anchor"),
        ("- a list\n", "the file must be a mapping"),
        ("# only a comment\n", "the file must be a mapping"),
        ("", "is empty"),
        ("#" * 1_000_001, "larger than the limit"),
        ("name: &a [*a]\n", "refers to itself"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "50,000"),
    ],
    ids=lambda value: "" if len(value) > 70 else None,
)
def test_a_mistake_in_a_kernel_names_the_file_the_place_and_the_cause(write, content, message):
    path = write(content)
    with pytest.raises(ConfigError) as raised:
        load_kernel(path)
    assert str(raised.value).startswith(str(path))
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[]", "holds 0 probes"),
        (json.dumps([PROBE, PROBE], indent=1), "line 8: [1].id 'p1' is already used on line 2"),
        (json.dumps([PROBE | {"severity": "grave"}]), "[0].severity should be 'critical', 'high'"),
        (json.dumps([PROBE | {"prompt": " "}]), "[0].prompt must not be blank"),
        ('[\n{"id": "a", "id": "b"}]', "line 2: [0].id is given twice"),
        ('[\n{"id": "a",}]', "line 2: is not valid JSON"),
        (json.dumps(PROBE), "must be a JSON array"),
    ],
)
def test_a_mistake_in_a_probe_pack_names_the_place_and_the_cause(write, content, message):
    with pytest.raises(ConfigError) as raised:
        load_probes(write(content, "shop_probes.json"))
    assert message in str(raised.value)


def test_a_missing_file_is_a_config_error(tmp_path):
    with pytest.raises(ConfigError, match="cannot be read: No such file"):
        load_template(tmp_path / "absent.yaml")


def test_the_plain_install_can_use_files_hierarchy_and_endorsement():
    code = (
        "import sys, keelwatch.endpoints\n"
        "from keelwatch.identity import catalog, compatibility, endorsement, hierarchy\n"
        "catalog.Catalog()\n"
        "print(sorted({'numpy', 'openai', 'anthropic'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
