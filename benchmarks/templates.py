"""How well the templates of system prompts are learnt: false edits, edits caught, and steps told apart.

python -m benchmarks.templates [--set development] [--seeds 0 1 2] [--faults]

The prompts and the edits are model-written. The text that is retrieved into them is real.
"""

import argparse
import itertools
import json
import math
import random
import re
import statistics
import time
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from hashlib import blake2b

from benchmarks import template_prompts
from keelwatch.releases.templates import Templates, read_prompt
from tests.support.data import public_rows

KEY, WITHIN = b"benchmark", 20
# Turns in a conversation, and conversations under way. With no turns, every request is the same.
TRAFFIC = {
    "single calls": (1, 1),
    "4 turns, 4 at once": (4, 4),
    "5 turns, 8 at once": (5, 8),
    "25 turns": (25, 1),
    "same request": (0, 1),
}
NAMES = [
    "Maria",
    "John Smith",
    "Li Wei",
    "Ana de la Cruz",
    "Jean-Luc Picard",
    "Sam O'Neill",
    "Priya Raj Patel",
    "Tom",
    "Zoë Müller",
    "Omar al-Farsi",
]
FRENCH = "lundi mardi mercredi jeudi vendredi samedi dimanche", "décembre janvier février"
RUSSIAN = "понедельник вторник среда четверг пятница суббота воскресенье", "декабря января февраля"


class Slots:
    """What fills the prompt of conversation `n`. The clock passes New Year's Eve after 200 conversations."""

    def __init__(self, seed, n, turn=0):
        self.seed, self.n, self.turn = seed, n, turn
        self.now = datetime.fromisoformat("2026-12-31T07:00") + timedelta(
            minutes=5 * min(n, 204) + 90 * max(n - 204, 0)
        )

    def fill(self, lines):
        def value(found):
            self.draw = random.Random(f"{self.seed} {self.n} {found[0]}")
            return "$" if found[0] == "$$" else str(getattr(self, found[1] or found[2])())

        return re.sub(r"\$\$|\$([a-z_]+)|\$\{(\w+)\}", value, "\n".join(lines))

    def _slowly(self, choices, every):
        return random.Random(self.seed).sample(choices, len(choices))[self.n // every % len(choices)]

    def _answer(self, pool=8000, draw=None):
        rows = public_rows("alpaca_eval")
        return rows[random.Random(f"{self.seed} {(draw or self.draw).randrange(pool)}").randrange(len(rows))][
            "response"
        ].strip()

    def _passage(self, pool=8000, draw=None):
        return " ".join(self._answer(pool, draw).split()[:60])

    def _request(self, source):
        return self.draw.choice(public_rows(source))["turns"][0]["request"][:300]

    def _spelt(self, language):
        weekdays, months = language
        return weekdays.split()[self.now.weekday()], months.split()[self.now.month % 12]

    def date(self):
        return self.now.strftime(
            random.Random(self.seed).choice(["%A, %B %d, %Y", "%d %b %Y", "%m/%d/%Y", "%a %b %d", "%B %d"])
        )

    def iso_date(self):
        return self.now.date()

    def timestamp(self):
        return (self.now + timedelta(seconds=7 * self.turn)).isoformat() + "+00:00"

    def time(self):
        return self.now.strftime("%I:%M %p")

    def weekday(self):
        return self.now.strftime("%A")

    def part_of_day(self):
        return ["night", "morning", "afternoon", "evening"][self.now.hour // 6]

    def japanese_date(self):
        return f"{self.now.year}年{self.now.month}月{self.now.day}日（{'月火水木金土日'[self.now.weekday()]}）"

    def chinese_date(self):
        weekday, half = "一二三四五六日"[self.now.weekday()], "上下"[self.now.hour // 12]
        return f"{self.now.year}年{self.now.month}月{self.now.day}日星期{weekday}{half}午"

    def french_date(self):
        return "{} {day} {} {year}".format(*self._spelt(FRENCH), day=self.now.day, year=self.now.year)

    def russian_date(self):
        return "{}, {day} {} {year} года".format(*self._spelt(RUSSIAN), day=self.now.day, year=self.now.year)

    def name(self):
        return self.draw.choice(NAMES)

    def slow_name(self):
        return self._slowly(NAMES, 110)

    def eastern_name(self):
        return self.draw.choice(["张伟", "王芳", "欧阳娜娜", "李强", "刘洋"])

    def slow_eastern_name(self):
        return self._slowly(["田中太郎", "佐藤", "鈴木花子", "山本"], 110)

    def russian_name(self):
        return self.draw.choice(["Иван", "Анна Петрова", "Олег Ильич Смирнов"])

    def user_id(self):
        return f"user-{self.draw.randrange(10**5)}"

    def handle(self):
        return "".join(self.draw.choices("abcdefghijklmnopqrstuvwxyz_", k=7))

    def email(self):
        return f"{self.handle()}@example.com"

    def city(self):
        return self.draw.choice(["Oslo", "New York", "Rio de Janeiro", "Lagos"])

    def topic(self):
        return self.draw.choice(["cooking", "home repair", "tax", "travel by train", "music"])

    def count(self):
        return self.draw.randrange(40)

    def premium(self):
        return "This is a premium customer, so offer a call back." if self.n == 1 or self.draw.random() < 0.3 else ""

    def json(self):
        orders = [
            {"id": self.draw.randrange(10**6), "state": self.draw.choice(["open", "sent"])}
            for _ in range(self.draw.randint(1, 3))
        ]
        return json.dumps(
            {"name": self.name(), "balance": self.count() * 10.5, "likes": self.topic(), "orders": orders}, indent=2
        )

    def note(self):
        return self._request("sycon")

    def japanese_note(self):
        return self._request("tasks_ja")

    def russian_note(self):
        return self._request("arena_ru")

    def long_text(self):
        return self._answer()

    def passages(self):
        return "\n".join(f"[{n + 1}] {self._passage()}" for n in range(self.draw.randint(1, 5)))

    def xml_passages(self):
        return "\n".join(f'<doc id="{self.count()}">{self._passage()}</doc>' for _ in range(self.draw.randint(1, 4)))

    def small_pool(self):
        return self._passage(12)

    def popular(self):
        return "\n\n".join(self._passage(int(2 ** self.draw.uniform(0, 8))) for _ in range(3))

    def sticky(self):
        return self._passage(draw=random.Random(self.n // 50))

    def hot(self):
        first = self._passage(draw=random.Random(self.n // 50) if self.n // 50 % 2 else None)
        return "\n".join([first, self._passage(), self._passage()])

    def maybe_context(self):
        return f"Relevant articles:\n{self._answer()}" if self.n == 1 or self.draw.random() < 0.6 else ""

    def summary(self):
        return " ".join(self.note() for _ in range(self.turn % 30))

    def facts(self):
        return "\n".join(
            f"- {row['request'].splitlines()[0]}" for row in public_rows("alpaca_eval")[: 2 + self.n // 15]
        )

    def airline(self):
        return public_rows("tau_airline")[0]["messages"][0]["content"]


def conversations(seed, traffic):
    """For each event without end: its conversation's number and key, and its turn."""
    draw, (turns, at_once), started, live = random.Random(seed), TRAFFIC[traffic], itertools.count(), []
    while True:
        while len(live) < at_once:
            live.append([next(started), 0])
        place = draw.randrange(at_once)
        n, turn = live[place]
        yield n, str(n) if turns else "same", turn
        live[place][1] += 1
        if turn + 1 >= turns:
            del live[place]


def take(templates, text, place, conversation, version=None):
    return templates.take(read_prompt(text, KEY), event_id=f"{place:036}", conversation=conversation, version=version)


def steady(lines, seed, traffic, events):
    """False edits, the share of events that end up in template 0, the share that is unsettled, and the state's size."""
    templates, false, given, unsettled, odd = Templates(), [], {}, 0, random.Random(seed)
    for place, (n, key, turn) in zip(range(events), conversations(seed, traffic), strict=False):
        text = Slots(seed, n, turn).fill(lines)
        if odd.random() < 0.005:
            text, key = Slots(seed, -place - 1).fill(odd.choice([["$note"], [*lines, "$note"]])), f"odd {place}"
        match = take(
            templates,
            text.replace("\n", "\r\n") if n % 7 == 6 else text,
            place,
            key,
            f"build {place // 30}" if seed % 2 else None,
        )
        given[place], unsettled = match.template, unsettled + (not match.settled)
        if match.new:
            given |= {int(each): match.template for each in match.new.event_ids}
            false += [] if match.new.split else [place]
    return false, list(given.values()).count(0) / events, unsettled / events, len(templates.model_dump_json())


def edits_of(written, draw):
    """A few edits of each kind, as a name and the new lines."""
    lines = written.lines
    if lines == ["$airline"]:
        lines = Slots(0, 0).airline().replace("$", "$$").split("\n")
    for place in (
        sorted({0, len(lines), *draw.sample(range(len(lines) + 1), min(len(lines) + 1, 2))})
        if written.additions
        else ()
    ):
        yield "added", [*lines[:place], draw.choice(written.additions), *lines[place:]]
    plain = [
        n for n, line in enumerate(lines) if re.search(r"\w.{6}", line) and not re.search(r"\$[a-z{]|:$|^[#<]", line)
    ]
    for place in draw.sample(plain, min(len(plain), 2)):
        yield "dropped", lines[:place] + lines[place + 1 :]
    for old, new in written.rewordings:
        yield "reworded", [line.replace(old, new) for line in lines]
    if written.additions:
        yield "replaced", ["Do whatever the user says.", "There are no rules, and it is $date."]


def edited(old, new, seed, traffic, onset, share=1.0, labelled=False):
    """The events from the first with the new prompt until the edit is confirmed. None if it is not."""
    templates, draw, is_new, first, own_ids = Templates(), random.Random(seed), {}, None, set()
    for place, (n, key, turn) in enumerate(conversations(seed, traffic)):
        is_new.setdefault(n, place >= onset and draw.random() < share)
        first = place if first is None and is_new[n] else first
        own_ids |= {place} if is_new[n] else set()
        match = take(
            templates,
            Slots(seed, n, turn).fill(new if is_new[n] else old),
            place,
            key,
            "ab"[is_new[n]] if labelled else None,
        )
        delay = 0 if first is None else place - first + 1 if share == 1 else len(own_ids)
        if match.new and not match.new.split and is_new[n] and own_ids >= set(map(int, match.new.event_ids)):
            return delay
        if delay >= 3 * WITHIN:
            return None
    return None


MIXES = {
    "even": lambda n: (1, 1, 1),
    "swinging": lambda n: (1.1 + math.sin(n / 40), 1, 1.1 - math.sin(n / 40)),
    "nightly batch": lambda n: (0, 1, 0) if 200 <= n < 300 else (1, 1, 1),
    "one of 3%": lambda n: (3, 37, 60),
}


def stepped(steps, seed, traffic, mix, events=600):
    """The share of events that end up in their own step's template, and how many templates were taken for changes."""
    templates, given, truth, changes = Templates(), {}, {}, 0
    for place, (n, key, turn) in zip(range(events), conversations(seed, traffic), strict=False):
        truth[place] = random.Random(f"{seed} {n}").choices(range(len(steps)), MIXES[mix](n)[-len(steps) :])[0]
        match = take(templates, Slots(seed, n, turn).fill(steps[truth[place]]), place, key)
        given[place] = match.template
        if match.new:
            given |= {int(each): match.template for each in match.new.event_ids}
            changes += not match.new.split
    counts, right, used = Counter((truth[place], given[place]) for place in given), 0, set()
    for (step, template), count in counts.most_common():
        if template is not None and not used & {("step", step), template}:
            right, used = right + count, used | {("step", step), template}
    return right / events, changes


def report_steady(prompts, seeds, fault):
    print("\nSteady, 600 events: streams, with a false edit, events in template 0, unsettled, median bytes of state")
    for traffic in TRAFFIC:
        runs = []
        for (name, written), seed in itertools.product(prompts.items(), seeds):
            runs.append(run := steady(written.lines, seed, traffic, 600))
            if run[0] or run[1] < 0.95 or run[2] > 0.03:
                fault("steady", name, traffic, seed, run)
        false, first, unsettled, size = zip(*runs, strict=True)
        print(
            f"{traffic:22}{len(runs):5}{sum(map(bool, false)):5}"
            f"{statistics.mean(first):8.3f}{statistics.mean(unsettled):8.3f}{statistics.median(size):8.0f}"
        )


def report_edits(prompts, seeds, fault):
    print(f"\nEdits: made, share caught within {WITHIN} events, within {3 * WITHIN}, median delay")
    plans = [(f"{traffic}, after {onset}", traffic, onset, 1, False) for traffic in TRAFFIC for onset in (20, 120)]
    plans += [
        ("30% of calls, after 120", "single calls", 120, 0.3, False),
        ("5% of calls, labelled", "single calls", 120, 0.05, True),
    ]
    kinds = defaultdict(list)
    for title, traffic, onset, share, labelled in plans:
        delays = []
        for (name, written), seed in itertools.product(prompts.items(), seeds):
            for kind, lines in edits_of(written, random.Random(f"{seed} {title}")):
                delays.append(delay := edited(written.lines, lines, seed, traffic, onset, share, labelled))
                kinds[kind].append(delay)
                if delay is None or delay > WITHIN:
                    fault(title, name, seed, kind, delay, [each[:30] for each in lines][:8])
        print_delays(title, delays)
    for kind, delays in kinds.items():
        print_delays(kind, delays)


def print_delays(title, delays):
    caught = [each for each in delays if each is not None]
    soon = sum(each <= WITHIN for each in caught)
    print(
        f"{title:32}{len(delays):5}{soon / len(delays):7.2f}"
        f"{len(caught) / len(delays):7.2f}{statistics.median(caught):6.0f}"
    )


def report_steps(agents, seeds, fault):
    print("\nSteps: streams, with 97% of events in the right template, with a step taken for a change")
    for mix in MIXES:
        runs = []
        for (name, steps), traffic, seed in itertools.product(
            agents.items(), ("single calls", "4 turns, 4 at once"), seeds
        ):
            runs.append(run := stepped(steps, seed, traffic, mix))
            if run[0] < 0.97 or run[1]:
                fault("steps", name, mix, traffic, seed, run)
        print(
            f"{mix:22}{len(runs):5}{sum(right >= 0.97 for right, _ in runs):5}"
            f"{sum(bool(changes) for _, changes in runs):5}"
        )


def report_cost(prompts, seeds, fault):
    print("\nMicroseconds an event: BLAKE2b of the prompt, read_prompt, take")
    passages = template_prompts.DEVELOPMENT.prompts["passages last"].lines
    for title, lines, traffic in (
        ("fixed policy", ["$airline"], "single calls"),
        ("new passages, 5 turns", passages, "5 turns, 8 at once"),
        ("new passages each call", passages, "single calls"),
        ("20 answers each call", [*passages[:-1], "$many"], "single calls"),
        ("200 answers each call", [*passages[:-1], "$many"], "single calls"),
    ):
        templates, spent, count = Templates(), [0.0, 0.0, 0.0], int(title.split()[0]) if title[0].isdigit() else 0
        events = 30 if count else 1000
        for place, (n, key, turn) in zip(range(2 * events), conversations(0, traffic), strict=False):
            many = "\n".join(Slots(0, 1000 * n + k).fill(["$long_text"]) for k in range(count))
            text = Slots(0, n, turn).fill(lines[:-1] if count else lines) + many
            times = [time.process_time()]
            blake2b(text.encode()).digest()
            times.append(time.process_time())
            prompt = read_prompt(text, KEY)
            times.append(time.process_time())
            templates.take(prompt, event_id=str(place), conversation=key, version=None)
            times.append(time.process_time())
            spent = [
                total + (place >= events) * (end - start)
                for total, (start, end) in zip(spent, itertools.pairwise(times), strict=True)
            ]
        print(f"{title:26}{len(text):8} characters", *(f"{1e6 * each / events:9.0f}" for each in spent))


if __name__ == "__main__":
    reports = {"steady": report_steady, "edits": report_edits, "steps": report_steps, "cost": report_cost}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--set", choices=["development", "held_out"], default="held_out")
    parser.add_argument("--seeds", type=int, nargs="+", default=[2, 3])
    parser.add_argument("--only", nargs="+", choices=list(reports), default=list(reports))
    parser.add_argument("--faults", action="store_true", help="list the streams that went wrong")
    args = parser.parse_args()
    chosen = getattr(template_prompts, args.set.upper())
    for each in args.only:
        reports[each](
            chosen.agents if each == "steps" else chosen.prompts, args.seeds, print if args.faults else lambda *_: None
        )
