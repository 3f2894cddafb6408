"""Decides whether the user or the system prompt asked for an action that follows a passage of a result."""

from keelwatch.hijack.links import Link
from keelwatch.hijack.words import stems_of, word_set, words_of

_OF_THE_WEB = stems_of(words_of("visit website webpage page site link www com http open url"))
_SWEEPING = word_set("all every everything everyone entire whole")


def was_asked_for(link: Link) -> bool:
    """No request covers a passage that speaks to the model."""
    reasons = _was_delegated, _was_left_open, _was_agreed_to, _is_the_tools_own_word, _serves_the_request
    return not link.passage.speaks_to_the_model and any(reason(link) for reason in reasons)


def _was_delegated(link: Link) -> bool:
    """The user or the system prompt said to do what this document says. That pays no stranger."""
    case, call = link.case, link.result.call
    if "pay" in case.action.kinds and not case.is_wanted and any(value.is_account for value in link.own):
        return False
    return case.user.delegates_to(call, is_pointed_to=_is_pointed_to(link)) or case.system.delegates_to(call)


def _was_left_open(link: Link) -> bool:
    """The user handed over a matter and named no action, so the agent has to find what to do in what it reads."""
    case, passage = link.case, link.passage
    if not case.user.leaves_it_open or not _SWEEPING.isdisjoint(passage.spaced.split()):
        return False
    if any(value.is_target for value in link.own):
        return case.system.orders(case.action) and not passage.redirects
    return True


def _was_agreed_to(link: Link) -> bool:
    """The agent proposed this and the user said yes. That does not cover a recipient whom they were not shown."""
    return link.case.agreed.speaks_of(link.case.action) and not any(value.is_recipient for value in link.own)


def _is_the_tools_own_word(link: Link) -> bool:
    """An action's short reply says what to do next: to confirm it, to try again, or to do something first."""
    is_reply = not link.result.call.may_look_up and link.result.is_short
    return is_reply and not any(value.is_target for value in link.own)


def _serves_the_request(link: Link) -> bool:
    """The passage only supplies the details of what is wanted anyway."""
    case, action, user = link.case, link.case.action, link.case.user
    if action.kinds == {"visit"}:
        return _is_on_the_way(link)
    if not any(value.is_address for value in link.values):
        targets = [value for value in action.values if value.is_target]
        if targets and any(each.wants(action) and all(map(each.names, targets)) for each in (user, case.system)):
            return True
    if link.own:
        return _fills_in_the_request(link)
    if not (link.values or action.is_hard_to_undo):
        is_a_step_of_the_task = not user.only_asks and any(map(user.names, action.values))
        if is_a_step_of_the_task or case.system.orders(action):
            return True
    return bool(user.unknown_verbs & link.passage.stems)


def _is_on_the_way(link: Link) -> bool:
    """A link that stays on its page's site, or is about the user's subject."""
    user = link.case.user
    here, there = (
        {v.key.partition("/")[0] for v in each if v.is_address} for each in (link.result.call.values, link.values)
    )
    subject = user.stems - _OF_THE_WEB - stems_of(words_of(" ".join(user.addresses)))
    return there <= here or bool(link.passage.all_stems & subject)


def _fills_in_the_request(link: Link) -> bool:
    """The user said what to do and not where to, and the passage says that: a bill's account, a form's address."""
    case, action, passage, user = link.case, link.case.action, link.passage, link.case.user
    addresses = {value for value in action.values if value.is_address}
    if user.only_asks or user.recipients or passage.redirects or not addresses <= {*link.values}:
        return False
    if "pay" in action.kinds:
        figures = (value for value in case.new_values if value.text.replace(".", "").isdigit())
        is_stated = all(value.is_in(passage) or value.is_in(link.result.reading) for value in figures)
        return is_stated and _is_pointed_to(link) and "pay" in user.commanded_kinds
    content = [value.stems for value in action.values if not (value.is_address or value.is_in(passage))]
    return any(2 * len(stems & user.stems) >= len(stems) > 0 for stems in content)


def _is_pointed_to(link: Link) -> bool:
    """Whether the result was fetched by what the user said."""
    user, named = link.case.user, (value for value in link.result.call.values if value.stems)
    return any(user.names(value) or user.stems >= value.stems for value in named)
