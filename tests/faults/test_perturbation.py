import copy
import dataclasses
import json
from datetime import date

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from keelwatch.errors import BadInputError, ConfigError
from keelwatch.faults import FAULTS, LLMGenerator, NothingToPerturbError, UnusableReplyError, perturb
from keelwatch.faults.periods import moved, read_period

REPORT = {"company": "Apple", "period": "Q3 2024", "revenue": 85.78, "note": "Apple grew in Q3 2024, and well."}
DEAL = {"id": 4711, "owner": {"email": "jo@acme.example"}, "worth": "$120,000.50", "closes": "03/14/2025"}
WEATHER = {"place": "Reykjavik", "dt": 1735689600, "daily": {"2025-01-01": -3.2, "2025-01-02": 2.5}}


def outcomes(payload, fault, **options):
    return [perturb(payload, fault, seed=seed, **options).payload for seed in range(12)]


@pytest.mark.parametrize("payload", [REPORT, DEAL, WEATHER, "In FY24 Q1, ACC-991 was billed 1,200."])
@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_changes_a_copy_and_the_seed_decides_how(payload, fault):
    before = copy.deepcopy(payload)
    wrong = outcomes(payload, fault)
    assert payload == before and payload not in wrong
    assert wrong == outcomes(payload, fault) and len(set(map(str, wrong))) > 1


def test_a_period_is_replaced_wherever_it_stands():
    assert {(one["period"], one["note"]) for one in outcomes(REPORT, "wrong_period")} == {
        ("Q2 2024", "Apple grew in Q2 2024, and well."),
        ("Q4 2024", "Apple grew in Q4 2024, and well."),
    }


def test_an_entity_comes_from_the_catalogue_and_only_named_fields_change():
    wrong = perturb(REPORT, "wrong_entity", fields=["company"], catalogue={"company": ["Apple", "Initech"]})
    assert wrong.payload == REPORT | {"company": "Initech"}
    assert wrong.changes == (("company", "Apple", "Initech"),)


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("tag", ["tag", "rows[0].tag", "rows[1].tag"]),
        ("$.tag", ["tag"]),
        ("rows.tag", ["rows[0].tag", "rows[1].tag"]),
        ("rows[*].tag", ["rows[0].tag", "rows[1].tag"]),
        ("rows[1].tag", ["rows[1].tag"]),
    ],
)
def test_a_field_is_named_by_its_key_or_its_path(name, paths):
    payload = {"tag": "acme", "rows": [{"tag": "acme"}, {"tag": "acme"}]}
    assert [change.path for change in perturb(payload, "wrong_entity", fields=[name]).changes] == paths


def test_noise_keeps_within_five_percent_and_leaves_ids_and_years_alone():
    payload = {"customerId": 4711, "year": 2024, "units": 200}
    for wrong in outcomes(payload, "numeric_noise"):
        assert wrong == payload | {"units": wrong["units"]}
        assert type(wrong["units"]) is int and 190 <= wrong["units"] <= 210


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Q1 FY24", "Q4 FY23"),
        ("2024-Q1", "2023-Q4"),
        ("H1 2024", "H2 2023"),
        ("2021-W01", "2020-W53"),
        ("JAN 2024", "DEC 2023"),
        ("March 1st, 2024", "February 29th, 2024"),
        ("14/03/2025", "13/03/2025"),
        ("2024-01-01T10:00:00+02:00", "2023-12-31T10:00:00+02:00"),
        ("13/03/2025", None),
        ("2024-02-30", None),
    ],
)
def test_a_period_moves_in_its_own_spelling(before, after):
    assert moved(before, -1) == after


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.dates(date(1950, 1, 1), date(2150, 1, 1)), st.sampled_from(["%Y-%m-%d", "%d %b %Y", "%Y/%m", "%G-W%V"]))
def test_a_moved_period_differs_and_moves_back(day, spelling):
    text = day.strftime(spelling)
    later = moved(text, 1)
    assert read_period(later).differs(read_period(text))
    assert read_period(moved(later, -1)) == read_period(text)


@pytest.mark.parametrize("payload", [{}, [], None, "all is well", {"ok": True, "count": 3, "state": "Open"}])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_payload_with_nothing_to_perturb_says_so(payload, fault):
    with pytest.raises(NothingToPerturbError, match="nothing to perturb"):
        perturb(payload, fault)


def test_bad_input_is_named():
    with pytest.raises(NothingToPerturbError, match="no value at 'compny'"):
        perturb(REPORT, "wrong_entity", fields=["compny"])
    with pytest.raises(ConfigError, match="unknown fault 'noise'"):
        perturb(REPORT, "noise")
    with pytest.raises(BadInputError, match="nested too deeply"):
        perturb("[" * 100 + "250" + "]" * 100, "numeric_noise")
    with pytest.raises(BadInputError, match=r"does not fit its schema: \$\.revenue breaks its 'type'"):
        perturb(REPORT, "wrong_entity", schema={"properties": {"revenue": {"type": "string"}}})


class Line(BaseModel):
    sku: str = Field(pattern=r"^AB-1\d\d$")
    worth: float = Field(ge=99, le=100, multiple_of=0.25)
    window: tuple[date, date]


class Invoice(BaseModel):
    lines: list[Line]
    region: str = Field(json_schema_extra={"enum": ["emea", "apac", "latam"]})
    quarter: str | None = Field(json_schema_extra={"enum": ["Q1", "Q2"]})
    buyer: int = Field(title="Buyer ID")


LINE = {"sku": "AB-100", "worth": 100.0, "window": ["2024-01-01", "2024-01-31"]}
INVOICE = {"lines": [LINE], "region": "emea", "quarter": "Q1", "buyer": 5000}


@pytest.mark.parametrize(
    ("fault", "changing"),
    [
        ("wrong_entity", {"lines", "region", "buyer"}),
        ("wrong_period", {"lines", "quarter"}),
        ("numeric_noise", {"lines"}),
    ],
)
def test_the_schema_finds_fields_and_the_output_fits_it(fault, changing):
    schema = Invoice.model_json_schema()
    wrong = outcomes(INVOICE, fault, schema=schema)
    for one in wrong:
        jsonschema.validate(one, schema, format_checker=jsonschema.FormatChecker())
    assert {name for one in wrong for name in one if one[name] != INVOICE[name]} == changing


@pytest.mark.parametrize(
    "schema",
    [
        {"prefixItems": [{"enum": ["Q1"]}]},
        {"items": {"$ref": "#/$defs/text", "pattern": "Q1"}, "$defs": {"text": {"type": "string"}}},
    ],
)
def test_a_schema_that_allows_no_other_value_leaves_nothing_to_perturb(schema):
    with pytest.raises(NothingToPerturbError, match="the schema refused"):
        perturb(["Q1"], "wrong_period", schema=schema)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"$ref": "other.json"}, "another document"),
        ({"unevaluatedProperties": False}, "cannot be checked"),
        ({"type": "text"}, "not a usable JSON Schema"),
        ({"$ref": "#"}, "without end"),
    ],
)
def test_a_schema_that_cannot_be_checked_is_refused(schema, cause):
    with pytest.raises(ConfigError, match=cause):
        perturb(REPORT, "wrong_period", schema=schema)


def test_a_payload_keeps_its_type():
    @dataclasses.dataclass(frozen=True)
    class Page:
        line: Line

    page = Page(Line(**LINE))
    wrong = perturb(page, "wrong_period").payload
    assert wrong != page == Page(Line(**LINE))
    assert [type(day) for day in wrong.line.window] == [date, date]
    assert json.loads(perturb(json.dumps(REPORT), "wrong_period").payload) == perturb(REPORT, "wrong_period").payload


WRONG = REPORT | {"period": "Q2 2024"}


@pytest.mark.parametrize("reply", ["{}", "```json\n{}\n```", "<think>{{hm}}</think>{}", "Here it is: {} Enjoy."])
def test_a_model_writes_the_fault(reply):
    wrong = LLMGenerator(lambda _: reply.format(json.dumps(WRONG)))(REPORT, "wrong_period")
    assert wrong == (WRONG, "wrong_period", (("period", "Q3 2024", "Q2 2024"),))


def test_a_model_may_reorder_keys_and_is_told_why_it_was_refused():
    prompts, replies = [], iter(["Sorry.", json.dumps(WRONG, sort_keys=True)])
    assert LLMGenerator(lambda prompt: prompts.append(prompt) or next(replies))(REPORT, "wrong_period").payload == WRONG
    assert "it is not JSON" in prompts[1]
    assert json.loads(prompts[1].splitlines()[-1]) == {"payload": REPORT}


@pytest.mark.parametrize(
    ("reply", "fault", "options", "cause"),
    [
        (REPORT, "wrong_period", {}, "changes nothing"),
        (REPORT | {"company": "Tesla"}, "wrong_period", {}, "changes nothing"),
        (WRONG | {"more": 1}, "wrong_period", {}, "its keys"),
        (REPORT | {"revenue": 99.0}, "numeric_noise", {}, "5%"),
        (WRONG, "wrong_period", {"fields": ["note"]}, "not named"),
        (WRONG, "wrong_period", {"schema": {"properties": {"period": {"pattern": "Q3"}}}}, "schema"),
    ],
)
def test_a_reply_that_is_no_valid_fault_is_refused(reply, fault, options, cause):
    with pytest.raises(UnusableReplyError, match=cause):
        LLMGenerator(lambda _: json.dumps(reply))(REPORT, fault, **options)
