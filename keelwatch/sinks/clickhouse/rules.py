"""The rules that the views share with the code, as SQL. A migration names one in braces, and gets it filled in.

A store keeps the views that it was given. So when one of these changes, add a migration that makes its view again.
"""

from datetime import timedelta

from keelwatch.records.ages import EARLIEST, HISTORY_AFTER
from keelwatch.records.severity import ONCE_CONFIRMED, OPENS_AS, OTHERS_OPEN_AS, WITHOUT_AGENT_OPENS_AS
from keelwatch.records.tiers import RAISED_TO

_OPENS_AS = [
    *(f"kind = '{kind}' AND agent_id = '', '{severity}'" for kind, severity in WITHOUT_AGENT_OPENS_AS.items()),
    *(f"kind = '{kind}', '{severity}'" for kind, severity in OPENS_AS.items()),
]

RULES = {
    "raised_tiers": ", ".join(f"{sign}, '{tier}'" for sign, tier in RAISED_TO.items()),
    "opening_severity": f"multiIf({', '.join(_OPENS_AS)}, '{OTHERS_OPEN_AS}')",
    "confirmed_severity": f"'{ONCE_CONFIRMED}'",
    "is_history": f"time >= toDateTime64('{EARLIEST:%Y-%m-%d}', 6, 'UTC') "
    f"AND addSeconds(time, {HISTORY_AFTER // timedelta(seconds=1)}) < received",
}
