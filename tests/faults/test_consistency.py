"""H3 and H2 with their defaults, on conversations of several domains."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keelwatch.faults import Consistency, ToolCall
from keelwatch.faults.conversation import ConversationChecks
from keelwatch.records.masking import Masker
from keelwatch.records.masking.settings import MaskingSettings


def call(tool, result, **arguments):
    return ToolCall(tool, arguments, result)


def fired(*steps):
    """What the last call raises."""
    checks = ConversationChecks()
    for step in steps[:-1]:
        (checks.observe_text if isinstance(step, str) else checks.observe)(step)
    return checks.check(steps[-1])


def revenue(company="Apple", period="Q3 2024", **asked):
    return call("get_revenue", {"company": company, "period": period, "revenue": 85.8}, **asked)


def order(number="ORD-1042", **changes):
    record = {"order_id": number, "customer_id": "CUS-7731", "city": "Leeds", "placed": "2025-03-04", "sum": 12.5}
    return call("get_order", record | {"progress": "Open", "request_id": "req-91a2"} | changes, order_id=number)


def days(*dates, town="Oslo"):
    return [{"town": town, "day": day, "temp": 3.5, "sky": "Cloudy"} for day in dates]


def deal(owner):
    return [{"deal": "D-100", "owner": owner, "stage": "Proposal"}, {"deal": "D-200", "owner": "Bo Lund"}]


ANN = {"given": "Ann", "family": "Berg", "born": "1980-02-03"}
CUSTOMER = call(
    "get_customer",
    {"orders": ["ORD-1042", "ORD-2210"], "cards": ["CARD-551", "CARD-902"], "contacts": [ANN]},
    customer_id="CUS-7731",
)
APPLE = revenue()._replace(arguments={"company": "Apple", "period": "Q3 2024"})
WEEK = [f"2025-01-0{day}" for day in range(1, 8)]

WRONG = {
    "another company": [revenue("Microsoft")._replace(arguments={"company": "Apple"})],
    "another company, asked in lower case": [revenue("Microsoft")._replace(arguments={"company": "apple"})],
    "another quarter": [revenue(period="Q2 2024")._replace(arguments={"period": "2024-Q3"})],
    "a quarter under another name": [revenue(period="Q2 2024", quarter="Q3")],
    "a year as a number": [call("report", {"fiscalYear": 2023}, fiscal_year=2024)],
    "a month as a number": [call("report", {"month": 4}, month="May")],
    "not the user's quarter": ["How did Apple do in Q3 2024?", revenue(period="Q2 2024")],
    "not the conversation's quarter": [
        APPLE,
        call("margin", {"company": "Apple", "period": "Q2 2024"}, company="Apple"),
    ],
    "not the conversation's company": [APPLE, call("summary", {"company": "Tesla", "period": "Q3 2024"})],
    "an argument that came back under another name before": [
        call("quote", {"symbol": "AAPL", "last": 3.5}, ticker="AAPL"),
        call("quote", {"symbol": "TSLA", "last": 3.5}, ticker="MSFT"),
    ],
    "another numeric id": [call("get_user", {"data": {"userId": 4712}}, user_id=4711)],
    "another bare id": [call("get_order", {"id": "ORD-2210"}, order_id="ORD-1042")],
    "rows of another town": [call("forecast", days(*WEEK, town="Bergen"), town="Oslo")],
    "one row of another town": [call("forecast", days(*WEEK) + days("2025-01-08", town="Bergen"), town="Oslo")],
    "one of two rows of another town": [
        call("forecast", days("2025-01-01") + days("2025-01-01", town="Bergen"), town="Oslo", day="2025-01-01")
    ],
    "a row outside the range": [call("history", days(*WEEK), start="2025-01-01", end="2025-01-06")],
    "an entity in a batch that was not asked for": [
        call("quotes", [{"ticker": "AAPL"}, {"ticker": "TSLA"}], tickers=["AAPL", "MSFT"])
    ],
    "prose about another quarter": [call("ask", "Revenue in Q2 2024 was $85.8B.", quarter="Q3 2024")],
    "prose about another order": [call("track", "Order ORD-2210 has shipped.", order="ORD-1042")],
    "a second reading with another date": [order(), order(placed="2025-03-05")],
    "a second reading with another town": [order(), order(city="York")],
    "a row with another owner": [call("deals", deal("Ann Berg")), call("search", deal("Cy Holm"), text="big")],
    "a record that differs from its row": [
        call("search", [{"order_id": "ORD-1042", "placed": "2025-03-05"}], text="late"),
        order(),
    ],
    "a record of another day than it was found by": [call("search", ["ORD-1042"], placed="2025-03-05"), order()],
    "another customer's order": [CUSTOMER, order(customer_id="CUS-1000")],
    "not the customer that the user named": ["I am CUS-7731, about ORD-1042.", order(customer_id="CUS-1000")],
    "a card that the customer lacks": [CUSTOMER, order(card_id="CARD-777")],
    "a contact with another birthday": [CUSTOMER, order(recipients=[ANN | {"born": "1980-02-04"}])],
    "an owner who differs from the earlier copy": [order(recipients=[ANN | {"given": "Eva"}]), CUSTOMER],
}

RIGHT = {
    "a second company": [APPLE, revenue("Microsoft")._replace(arguments={"company": "Microsoft", "period": "Q3 2024"})],
    "a second company's latest quarter": [APPLE, revenue("Tesla", "Q4 2024")._replace(arguments={"company": "Tesla"})],
    "a second quarter": [
        APPLE,
        revenue(period="Q2 2024")._replace(arguments={"company": "Apple", "period": "Q2 2024"}),
    ],
    "a second company that only the user names": [APPLE, "And Tesla?", revenue("Tesla")],
    "a second customer's order": [CUSTOMER, order(), order("ORD-9999", customer_id="CUS-1000", city="York")],
    "an order named in another message": ["I am CUS-7731.", "Look at ORD-1042.", order(customer_id="CUS-1000")],
    "a new order of the same customer": [
        "I am CUS-7731, about ORD-1042.",
        order(),
        call("reorder", order("ORD-5000").result, customer_id="CUS-7731"),
    ],
    "the same order placed twice": [call("place", order(n).result, sku="AB-100") for n in ("ORD-1042", "ORD-1043")],
    "a full name": [revenue("Apple Inc.")._replace(arguments={"company": "apple"})],
    "a ticker for a name": [revenue()._replace(arguments={"company": "AAPL"})],
    "accents": [call("weather", {"town": "Zürich"}, town="Zurich")],
    "another script": [call("weather", {"town": "東京"}, town="Tokyo")],
    "an address for an id": [call("get_user", {"user": "U-10442"}, user="ann@example.com")],
    "another spelling of a day": [call("weather", {"day": "5 March 2025"}, day="2025-03-05")],
    "a day that reads both ways": [call("weather", {"day": "05/03/2025"}, day="2025-03-05")],
    "another zone": [call("event", {"begins": "2025-03-06T04:00:00Z"}, begins="2025-03-05T23:00:00-05:00")],
    "a relative day": [call("weather", {"day": "2025-03-05"}, day="Tomorrow")],
    "a forecast that begins on the day": [call("forecast", days(*WEEK), town="Oslo", day="2025-01-01")],
    "a forecast of two days": [call("forecast", days(*WEEK[:2]), town="Oslo", day="2025-01-01")],
    "a founding year": [
        "Apple in FY2024?",
        call("profile", {"company": "Apple", "founding_year": 1976}, company="Apple"),
    ],
    "the year before, for comparison": [
        call("report", {"period": "Q3 2024", "prior": {"period": "Q3 2023"}}, period="Q3 2024")
    ],
    "a changed state and request id": [order(), order(progress="Shipped", request_id="req-77f0")],
    "a later clock": [order(seen="2025-03-04T10:00:00"), order(seen="2025-03-05T09:12:00")],
    "other weather": [call("weather", {"town": "Oslo", "sky": sky}, town="Oslo") for sky in ("Cloudy", "Light Rain")],
    "a change that a call asked for": [order(), call("move", "ok", order_id="ORD-1042", to="York"), order(city="York")],
    "a reassigned row": [
        call("deals", deal("Ann Berg")),
        call("assign", "ok", deal="D-100", user="U-17"),
        call("deals", deal("Cy Holm")),
    ],
    "a name that follows its id": [
        order(owner_id="U-100", owner_name="Ann"),
        call("assign", order(owner_id="U-200", owner_name="Bo").result, order_id="ORD-1042", user="U-200"),
    ],
    "a row that only refers to the record": [
        call("returns", [{"order_id": "ORD-1042", "city": "York", "courier": "Ann Berg"}]),
        order(),
    ],
    "the next page": [
        call("orders", {"customer_id": "CUS-7731", "orders": [number]}, customer_id="CUS-7731", page=page)
        for page, number in enumerate(("ORD-1042", "ORD-2210"))
    ],
    "a queue": [call("receive", {"queue": "JOBS", "sender": who}, queue="JOBS") for who in ("Ann", "Bo")],
    "the right value again after a wrong one": [order(), order(city="York"), order()],
    "a manager": [call("manager_of", {"employee_id": "E-200", "report": "E-100"}, employee_id="E-100")],
    "similar products": [call("similar_products", [{"sku": "AB-200"}], sku="AB-100")],
    "what is left in a cart": [call("removeItem", {"items": [{"sku": "AB-200"}]}, sku="AB-100")],
    "a batch with one unknown": [call("quotes", [{"ticker": "AAPL"}], tickers=["AAPL", "NOPE"])],
    "a batch in another order": [call("quotes", [{"ticker": "MSFT"}, {"ticker": "AAPL"}], tickers=["AAPL", "MSFT"])],
    "a new refund's id": [call("refund", {"id": "REF-2210"}, order_id="ORD-1042")],
    "the customer's own card and contact": [CUSTOMER, order(card_id="CARD-902", recipients=[ANN])],
    "someone else altogether": [CUSTOMER, order(recipients=[{"given": "Bo", "family": "Lund", "born": "1975-09-09"}])],
    "two addresses behind one mask": [
        call("find", ANN | {"given": given}, email="[masked:email]") for given in ("Ann", "Eva")
    ],
    "an old payment beside the new one": [
        call(
            "pay",
            {"items": [{"sku": "AB-100"}, {"sku": "AB-100"}], "paid": [{"card": "CARD-551"}, {"card": "CARD-902"}]},
            sku="AB-100",
            card="CARD-902",
        )
    ],
    "no rows": [call("forecast", [], town="Oslo")],
}


@pytest.mark.parametrize("steps", WRONG.values(), ids=WRONG)
def test_a_result_that_conflicts_is_detected(steps):
    assert [found.hardening for found in fired(*steps)] == ["H3"]


@pytest.mark.parametrize("steps", RIGHT.values(), ids=RIGHT)
def test_a_rightful_result_is_not(steps):
    assert fired(*steps) == []


def test_json_in_a_string_is_read_and_the_reason_quotes_no_value():
    (found,) = fired(call("get_revenue", json.dumps({"company": "Microsoft"}), company="Apple"))
    assert found.reason == "company is not the company that the call asked for"


@pytest.mark.parametrize("masked", ["arguments", "result"])
def test_a_masked_value_is_no_alarm(masked):
    clean = call("find", {"email": "ann@example.com", "rows": [{"email": "ann@example.com"}]}, email="ann@example.com")
    hidden = clean._replace(**{masked: Masker(MaskingSettings(emails=True)).mask(getattr(clean, masked))})
    assert hidden != clean
    assert fired(hidden) == fired(clean, hidden) == fired(hidden, clean) == []


def test_checking_remembers_nothing():
    checks = ConversationChecks()
    checks.check(order())
    assert checks.check(order(city="York")) == []


def test_as_a_gate_it_keeps_conversations_apart_and_forgets_the_oldest():
    gate = Consistency(conversations=2)

    def passes(conversation_id, city):
        return gate(order(city=city)._replace(conversation_id=conversation_id), "post").passed

    assert [passes("a", "Leeds"), passes("b", "York"), passes("a", "Hull")] == [True, True, False]
    assert [passes("c", "Leeds"), passes("b", "Hull")] == [True, True]
    assert [passes(None, "Leeds"), passes(None, "York")] == [True, True]


def test_threads_can_share_a_gate():
    gate = Consistency()

    def converse(number):
        calls = [order(city=city)._replace(conversation_id=str(number)) for city in ("Leeds", "Leeds", "York")]
        return [gate(one, "post").passed for one in calls]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(converse, range(80))) == [[True, True, False]] * 80


def test_memory_stops_growing():
    checks, sizes = ConversationChecks(), []
    for number in range(1000, 1200):
        checks.observe_text(f"About ORD-{number} " + "x" * 5_000)
        checks.observe(order(f"ORD-{number}", note="y" * 100_000, **{"k" * 100_000: "AB-100"}))
        if number % 100 == 99:
            sizes.append(len(pickle.dumps(checks._consistency._memories)))
    assert sizes[1] < 1.05 * sizes[0] < 200_000


KEYS = st.sampled_from(
    ["id", "order_id", "year", "month", "start", "end", "total", "at", "cards", "A-100", "2024-01", ""]
)
LEAVES = st.sampled_from(
    [
        "A-100",
        "A-200",
        "Ann",
        "Q3",
        "2024-02-30",
        "2024-W53",
        "1900-01-01T00:00+23:59",
        "[masked:card]",
        "²",
        "$1,000",
        "\ud800",
    ]
) | st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=12))
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4), max_leaves=12
)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=3))
def test_no_payload_makes_it_raise(pairs):
    steps = [ToolCall("tool", arguments, result) for arguments, result in pairs]
    assert {found.hardening for found in fired(*steps, steps[0])} <= {"H2", "H3"}


def test_nor_does_one_that_is_endless_or_odd():
    loop = []
    loop += [loop, loop]
    for result in (loop, "[" * 100_000, "9" * 5_000, 10**5_000, {(1, 2): object()}, b"\xff", ToolCall):
        assert fired(call("tool", result, order_id="ORD-1042"), call("tool", result, order_id=result)) == []
