"""Finds secrets in a text by what they are called: `password=…`, `"pwd": "…"`, `<Password>…`, `mysql -p…`.

A password may hold any character, so where it ends is read from the syntax around it. The surer that syntax is, the
less is asked of the value: in prose it must be unlike a word.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from keelwatch.records.masking import names
from keelwatch.records.masking.names import NameKind, is_placeholder, is_secret, is_unlike_a_word

_REACH = 1024
"""How far a value's end is looked for. It keeps the time linear."""
_WORD = 160
"""How much of a bare value is looked at. If that is a secret, so is the rest."""
_Span = tuple[int, int]

_QUOTE = r"""(?:\\{0,7}["']|&quot;|%22)"""
_GAP = r"(?:\s|\\{1,4}[nr]){0,40}+"
# What stands between a name and its value, in lower case. The first that fits is taken.
_JOINT = re.compile(
    rf"""(?P<paired>{_QUOTE}?(?:,|</(?:key|name)>)?{_GAP}(?:{_QUOTE}?(?:value|stringvalue){_QUOTE}?\ ?[:=]\ ?
        |<(?:value|string)>))
    |(?P<element>(?:\ [\w:-]{{1,30}}=\\?"[^"<>]{{0,200}}"){{0,4}}>)
    |(?P<key>{_QUOTE}\]?|\]|\*\*|`)?(?:\ ?:\ ?&?(?:str|string|secretstr)(?=\ ?=))?
        (?P<assigned>[ \t\xa0]{{0,40}}+(?:=>|:=|\?=|===?|[:=：＝]|%3[ad])(?:\*\*(?=\ ))?[ \t\xa0\u3000]{{0,40}}+)
    |(?P<said>(?:\*\*)?(?:\ (?:for|of|on|to|für|pour|de|del|do|da|para|от|для)(?:\ [^\s:=]{{1,40}}){{1,4}}?)?
        (?:(?:\ (?:is|was|to|as|be|ist|lautet|est|es|é|è|är|er|на|это|[-–—→]))
        (?:\ (?:now|still|set\ to|jetzt))?(?:\ ?:)?\ |\ ?:\ )|\ ?(?:[は是为為를는은が]|改为|设置为)[:：、]?\ ?)
    |(?P<call>\(\ ?(?={_QUOTE}))
    |(?P<listed>{_QUOTE},\ ?(?={_QUOTE})|\ {{1,40}}+\|\ {{1,40}}+)
    |(?P<spaced>[ \t]{{1,40}}+)""",
    re.VERBOSE,
)
_IN_PROSE = re.compile(r"(?<!env) (?:pass|secret|token)s? (?!is |was |value)[a-z]")
_OPENER = re.compile(r"""(?:[bruNE]|@|\$)?(?P<quote>\"\"\"|'''|\\{0,7}["']|[`“‘«„「]|&quot;|%22)""")
_BEFORE_OPENER = re.compile(r"(?:\A|[\s(\[{,=:+])[fbr$]?\Z")
_CLOSERS = {"“": "”", "‘": "’", "«": "»", "„": "“", "「": "」"}
_GOES_ON = re.compile(r"""[A-Za-z0-9]|\\'|"'\"""")
_UNSPACED = r"\u3000-\u9fff\uac00-\ud7af\uff00-\uffef"
_BARE = re.compile(rf"(?:\\ |[^\s{_UNSPACED}]){{1,{_WORD}}}+")
_REST_OF_WORD = re.compile(r"""[^\s"'\\<\]}]*+""")
_CLOSING = re.compile(r"""\\*+["'`](?=[,;:)}\]>.]*+(?:\Z|\\*+["'{\[])|[,:}\]]{1,9}[0-9tfn-]|/>)|</[A-Za-z]|<br""")
_ESCAPED_BREAK = re.compile(r"(?<!\\)(?:\\\\)*+(\\[nrt])")
_NEXT_PAIR = re.compile(r"(?:[;&,]|&amp;|%26)(?:[A-Za-z][a-z]++(?:[ _.-]?[A-Za-z][a-z]++)*+|[A-Z_]{3,}+)(?:=|%3D)")
_USUAL_PAIR = re.compile(
    r"(?:[;&,]|&amp;|%26)(?:[a-z_]{3,}+|(?i:uid|user|server|host|port|data|initial|driver|dsn|encrypt|ssl|trust|persist"
    r"|connect|pool|protocol|integrated|timeout|provider)[A-Za-z _]{0,24}+)(?:=|%3D)"
)
_NEXT_PARAMETER = re.compile(r"&(?:amp;)?[A-Za-z_][\w.\[\]-]*+=")
_TO_SEMICOLON = re.compile(r"""[^;\n"\\=]{1,128}+(?=;(?: ?[A-Za-z][A-Za-z _]*+=|\\*+["']|\s*\Z|\n))""")
_BRACED = re.compile(r"\{((?:[^}\n]|\}\}){1,256}+)\}(?=[;\s\"'\\]|\Z)")
_ELEMENT = re.compile(r"\s{0,80}+(?:<!\[CDATA\[(.{1,1024}?)\]\]>|([^\n]{1,1024}?))\s{0,80}+</")
_BLOCK = re.compile(r"[|>][-+]?\r?\n(?P<indent>[ \t]{1,40}+)(?P<value>[^\n]++(?:\n(?P=indent)[^\n]++)*+)")
_NEXT_LINE = re.compile(r"(?:\s|\\[nr]){1,8}+(?=\S{1,160}?[ \r]*+(?:\n|\\n|\Z))")
_OPENS_SETTING = re.compile(r"(?:\A|\n|\\n)[ \t]*+(?:- |export |set |ENV )?[\w.-]*+\Z")
_COMMENT = re.compile(r"\s+(?:#|//|&&|\|\|?|--?[a-z]+|[\w.-]+[=:]|\\)(?:\s|(?<=[=:])|\Z)|\s+\(|, |\r|\Z")
_CODE = re.compile(
    r"""[$&*@({]?[A-Za-z_]\w*+(?:(?:\??\.|->|::)[A-Za-z_]\w*+)*+!?[(\[<]
        (?:\Z|\\*["'`$]|[)\]](?![A-Za-z0-9])|[A-Za-z_.]*+(?:[,(\[=']|\Z)
        |(?:[A-Za-z_.]++|[0-9]{1,3})[)\]>}]+(?:\Z|[.\[]))
    | \$[({] | \{\{ | <[%?] | [\[{(]+\\*(?:["']|\Z) | !(?:vault|Ref|Sub|secret|env)\b
    | [a-z]+:// | \[[^\]]*+\]\( | <[a-z]+\Z | [a-z_.]*(?:\.password|\.env\.\w+)\Z | (?:new_?)?password[12]\Z
    | (?:await|new|lambda|function|bytes|int|bool|boolean|number|any|varchar|char
        |Secret(?:Str|Bytes)|\{\w+![rs]\})\Z""",
    re.VERBOSE,
)
_VARIABLE = re.compile(
    r"[a-z_]++(?:\??\.[A-Za-z_]\w*+)++!?|(?:[a-z]+(?:[A-Z][a-z]+)+|[a-z]*(?:_[a-z]+)+|[A-Z]*(?:_[A-Z]+)+)"
)
_DIGIT = re.compile("[0-9]")
_AFTER_A_FLAG = ("option", "options", "flag", "argument", "parameter", "switch", "and", "for", "with", "instead")
_SUFFIX = re.compile(r"(?:_(?!id|ur[il]|file|path|at\b|date|time|regex|pattern|policy|hash)[a-z0-9]{1,20}+){1,3}+")
_PROSE = re.compile(
    r"(?i)\b(?:passwords?|must|should|required|optional|characters|cannot|please|your|invalid|incorrect|denied"
    r"|failed|expired|unchanged|not|if|else)\b|\A(?:the|an?|to) .*\b(?:of|for|to|used?)\b"
)

_ABOUT_A_PASSWORD = re.compile(
    r"(?i)(?:(?:the|your|a) [a-z ']{0,40})?password (?:is|must|of|for) .*"
    r"|(?:(?:please|enter|invalid|forgot) [a-z ]{0,20})?password(?:: ?|[.?])?"
)
_ABOUT_A_KEY = re.compile(r"(?i)key|secret|token|your|xxx|\.\.\.|[ *]|\A[a-z_]+\.")

_COMMAND = re.compile(
    r"""(?<!name\ )(?:mysql\w{0,8}|mariadb[\w-]{0,8}|7za?|unrar|\brar)
        \ (?:[^\n|;]{0,200}?\ )?-p(?=\S)(?!rint|rune)
    | (?:sshpass|(?:docker|podman|az|oc|cf|registry)\ login|mongo(?:sh|dump|restore|export|import)?)
        \ (?:[^\n|;]{0,200}?\ )??-p\ ?
    | (?:sqlcmd|bcp|ipmitool|zip|mosquitto_[ps]ub)\ (?:[^\n|;]{0,200}?\ )?-P\ ?
    | redis-cli\ (?:[^\n|;]{0,200}?\ )?-a\ | ldap[a-z]{3,6}\ (?:[^\n|;]{0,200}?\ )?-w\ | -pass(?:in|out)?\ pass:
    | (?i:identified\ (?:with\ \w{1,40}\ )?by\ (?:password\ )?)(?:(?=\\*["'])|(?<=BY\ )|(?=\w++;))
    | (?:curl\ (?:(?:[^\n|;]|\\\n){0,400}?\ )?(?:-[uU]\ ?|--(?:proxy-)?user[ =])|smbclient\ [^\n|;]{0,200}?-U\ ?)
        (?P<quote>\\?["'])?[^\s:%"']{0,128}+[:%]""",
    re.VERBOSE,
)
COMMAND_HINTS = (" -p", " -u", " -a ", " -w ", "--user", "--proxy-user", "identified by ", "identified with ")
_PROGRAMS = re.compile(
    r"sql|maria|7z|rar |pass| login |mongo|bcp |ipmi|zip |mosquitto|redis|ldap|curl |smbclient"
    r"|IDENTIFIED |identified (?:with \w+ )?by (?:\\*[\"']|\w++;)"
)
_URL = re.compile(
    r"://[^\s:/\"]{0,128}+:(?![0-9]{1,5}(?:[/?#,)\"'\\]|;\w+=|\s|\Z))|(?:oracle:thin:|sqlplus )\w{1,64}+/"
)
_USER_INFO = re.compile(r"""(?:(?!://)[^\s"]|"(?=\w)){1,256}+""")
_HOST = re.compile(r"@(?:[\w-]++(?:(?:\.[\w-]++)++|(?=:[0-9]))|localhost|\[[0-9a-f:]++\])(?![^/:?,;'\\)>`.])")
_GO_ADDRESS = re.compile(r"(?<![\w.-])[\w.-]{1,64}+:(\S{1,128}?)(?<!password\])@(?:tcp|unix)\(")


class SensitiveSpan(NamedTuple):
    """Where a secret stands in a text, and the kind of mark that replaces it."""

    start: int
    end: int
    kind: str


def find_named(text: str, lowered: str, hints: set[str]) -> Iterator[SensitiveSpan]:
    """Values that follow a secret's name, in order. `hints` are those of names.HINTS that the text holds."""
    done = 0
    for found in _names(lowered, hints):
        if found.start() < done or _IN_PROSE.match(lowered, found.start() - 1):
            continue
        known = names.ENDING.match(lowered, found.end())
        ending = known or (_SUFFIX.match(lowered, found.end()) if found["password"] else None)
        joint = ending and _JOINT.match(lowered, ending.end())
        name = joint and names.name_at(text, lowered, found)
        if not joint or not name or _closes_a_string(text, found.start(), joint, done):
            continue
        span = _value(text, found.start(), joint, name)
        # PASSWORD_MYSQL holds a password, and PASSWORD_HASHER does not. Only the value tells them apart.
        if span and (known or _fits("password", text[span[0] : span[1]], is_sure=False)):
            done = _word_end(text, span)
            yield SensitiveSpan(span[0], done, "password" if name in ("password", "short") else "secret")


def find_in_commands(text: str) -> Iterator[SensitiveSpan]:
    """Passwords that only a command's syntax shows to be such."""
    if not _PROGRAMS.search(text):
        return
    at = 0
    while found := _COMMAND.search(text, at):
        at = found.end()
        span = _closed(text, at, found["quote"]) if found["quote"] else _quoted(text, at) or _bare(text, at, at)
        if span and not _is_left(value := text[span[0] : span[1]]) and not value.startswith(("-", "$(")):
            at = _word_end(text, span)
            yield SensitiveSpan(span[0], at, "password")


def find_in_addresses(text: str) -> Iterator[SensitiveSpan]:
    """The password of `scheme://user:password@host`, which people seldom escape."""
    for found in _URL.finditer(text):
        if (rest := _USER_INFO.match(text, found.end())) and "@" in rest[0]:
            host = _HOST.search(rest[0], 1)
            end = host.start() if host else rest[0].rindex("@")
            if not _is_left(rest[0][:end]):
                yield SensitiveSpan(rest.start(), rest.start() + end, "password")
    if "@tcp(" in text or "@unix(" in text:
        yield from (
            SensitiveSpan(*found.span(1), "password") for found in _GO_ADDRESS.finditer(text) if not _is_left(found[1])
        )


def _names(lowered: str, hints: set[str]) -> Iterator[re.Match[str]]:
    """A search for the hints, and then for a name near each, is many times quicker than one for all names."""
    places = []
    for hint in hints:
        at = -1
        while (at := lowered.find(hint, at + 1)) >= 0:
            places.append(at)
    reached = 0
    for at in sorted(places):
        if (
            lowered[at : at + 3] == "key"
            and lowered[at - 1 : at] == " "
            and not lowered.endswith(names.KEYS, 0, at - 1)
        ):
            continue
        if at >= reached and (found := names.NAME.search(lowered, max(reached, at - 11), at + 24)):
            reached = found.end()
            yield found


def _word_end(text: str, span: _Span) -> int:
    rest = _REST_OF_WORD.match(text, span[1]) if span[1] - span[0] == _WORD else None
    return rest.end() if rest else span[1]


def _is_left(value: str) -> bool:
    return is_placeholder(value) or value.startswith(("[masked:password]", "[masked:secret]"))


def _value(text: str, name_at: int, joint: re.Match[str], name: NameKind) -> _Span | None:
    at, before = joint.end(), text[max(0, name_at - 200) : name_at]
    if name == "doubtful" and not _DIGIT.search(text, at, at + _WORD):
        return None
    if joint["element"] or (joint["paired"] or "").endswith(">"):
        found = _ELEMENT.match(text, at) if re.search(r"<[\w:.-]*\Z|>[\w.-]*\Z", before[-60:]) else None
        span = found.span(found.lastindex or 0) if found and not (found[2] or "").startswith("<") else None
        return span if span and _fits(name, text[span[0] : span[1]], is_sure=True) else None

    is_flag = joint["spaced"] and re.search(r"(?:(?:\A|[\s\"'])--?|ENV )[\w.-]*\Z", before[-60:])
    if before.endswith("alias ") or (joint["spaced"] and not is_flag and name != "password"):
        return None
    is_assigned = bool(joint["assigned"] or joint["paired"] or is_flag)
    if opener := _OPENER.match(text, at):
        if span := _quoted(text, at):
            value = text[span[0] : span[1]]
            is_said = name == "password" and not joint["listed"] and not (joint["spaced"] and opener["quote"] == "`")
            is_statement = not joint["spaced"] or text[name_at].isupper() or value.isalnum() or "with " in before[-16:]
            is_sure = is_assigned or (is_said and is_statement) or bool(joint["listed"] and before.endswith("--"))
            return span if _fits(name, value, is_sure) else None
        at = opener.end()  # the text was cut before the quotation's end
    if is_assigned:
        return _assigned(text, name_at, at, joint, name)
    span = _bare(text, name_at, at) if name == "password" or joint["said"] else None
    value = text[span[0] : span[1]] if span else ""
    is_digits = name == "password" and joint["said"] and len(value) >= 4 and value.isdigit()
    return span if is_digits or (_fits(name, value, is_sure=False) and not _CODE.match(value)) else None


def _assigned(text: str, name_at: int, at: int, joint: re.Match[str], name: NameKind) -> _Span | None:
    """A value with no quotation marks, after `=`, `:` or a flag."""
    before, sign = text[max(0, name_at - 200) : name_at], joint["assigned"] or ""
    is_tight = sign in ("=", "%3d") or bool(joint["spaced"])
    if name in ("password", "short"):
        if found := _BLOCK.match(text, at):
            return None if _is_left(found["value"]) else found.span("value")
        if is_tight and (found := _BRACED.match(text, at)):
            is_template = is_placeholder(found[0]) and (not before.endswith(";") or re.search(r"[_.\[]", found[1]))
            return None if is_template or _is_left(found[1]) else found.span(1)
        if is_tight and (found := _TO_SEMICOLON.match(text, at)) and not _CODE.match(found[0]):
            is_in_list = re.search(r"; ?[\w ]*\Z", before[-40:]) or _USUAL_PAIR.match(text, found.end())
            if is_in_list:
                # Beside a user, PWD is no directory, though its value may look like one.
                name = "password" if re.search(r"(?i)\buid=[^;]*;\Z", before) else name
                return found.span() if _fits(name, found[0], is_sure=True) else None
    if below := _NEXT_LINE.match(text, at, at + _REACH) if ":" in sign else None:
        at = below.end()
    if not (span := _bare(text, name_at, at)):
        return None
    value, following = text[at : span[1]], text[span[1] : span[1] + 1]
    if _is_left(value) or _CODE.match(value) or _CODE.match(value + following) or (below and value[-1] == ":"):
        return None
    if joint["spaced"] and (value[0] in "-[|>" or value in _AFTER_A_FLAG):
        return None
    if name == "key" and sign == "=" and text[name_at].isupper() and _is_plain_key(value):
        return span
    if name in ("key", "doubtful") or below:
        return span if _fits(name, value, is_sure=False) else None
    if name == "password" and len(value) >= 4 and value.isdigit():
        return span

    line = text[at : _line_end(text, name_at, at)]
    line = line[: comment.start()].rstrip() if (comment := _COMMENT.search(line)) else line
    is_named = name == "password" or bool(before[-1:].strip())
    is_statement = following in (",", ")") or line.endswith((",", ";", "{", "(", ".", ":", '"'))
    if is_tight and following not in (",", ")") and not (before.endswith("  ") and _VARIABLE.fullmatch(value)):
        is_sure = True
    else:
        is_sure = is_named and not is_statement and line == value and not _VARIABLE.fullmatch(value)
        is_sure = is_sure and not _PROSE.search(value) and value.isascii()
        is_sure = is_sure and (":" in sign or bool("==" not in sign and _OPENS_SETTING.search(before)))

    is_title = text[name_at].isupper() and text[name_at + 1].islower() and not before[-1:].strip()
    is_setting = (_OPENS_SETTING.search(before) or joint["paired"]) and not joint["key"] and not is_statement
    may_be_words = not before.endswith(" ") if is_tight else not is_title and text[name_at].isascii()
    is_phrase = " " in line and " = " not in line and not _PROSE.search(line) and not is_placeholder(line)
    if is_setting and may_be_words and is_phrase and is_named:
        return at, at + len(line)
    return span if _fits(name, value, is_sure and len(value) >= 3) else None


def _fits(name: NameKind, value: str, is_sure: bool) -> bool:
    if _is_left(value) or not is_secret(name, value):
        return False
    if name in ("key", "doubtful"):
        is_key = name == "key" and value.isascii() and not _ABOUT_A_KEY.search(value)
        is_chosen = is_unlike_a_word(value) or (is_sure and _is_plain_key(value.replace("-", "")))
        if is_key and is_chosen and not names.is_path(value):
            return not _is_reference(value)
        is_key = is_key and len(value) >= 10
        return bool(_DIGIT.search(value)) and (is_key or is_secret("doubtful", value)) and not _is_reference(value)
    if is_sure:
        return not _ABOUT_A_PASSWORD.fullmatch(value)
    return " " not in value and is_unlike_a_word(value) and not names.is_path(value)


def _is_plain_key(value: str) -> bool:
    """Letters alone, as after `JWT_SECRET=`, that are no name in code and no placeholder."""
    is_name = value.isupper() or re.fullmatch(r"[A-Za-z][a-z]+(?:[A-Z][a-z]{2,})+|(?i:your.*|.*here|x+)", value)
    return len(value) >= 8 and value.isascii() and value.isalpha() and not is_name


def _is_reference(value: str) -> bool:
    return "://" in value or value.startswith(("arn:", "./", "~/"))


def _closes_a_string(text: str, name_at: int, joint: re.Match[str], done: int) -> bool:
    """Whether the quotation mark after the name was opened before it, as in `input("Password: ")`.

    `done` is where the last secret ends. What that holds must not count, or a second masking would differ.
    """
    opener = None if joint["key"] or joint["paired"] or joint["listed"] else _OPENER.match(text, joint.end())
    if not opener or opener["quote"][-1] not in "\"'`":
        return False
    line = ("]" * bool(done) + text[max(done, name_at - 200) : name_at]).rpartition("\n")[2]
    marks = list(re.finditer(rf"(?<!\\){re.escape(opener['quote'])}", line))
    if not marks or line[marks[-1].end() :].startswith((",", ")", ";")):
        return False
    # The line may be far longer than what is looked at, so the last marks' neighbours tell, not their count.
    opens = [bool(_BEFORE_OPENER.search(line[: mark.start()][-2:])) for mark in marks[-2:]]
    return opens[-1] and opens != [True, True]


def _quoted(text: str, at: int) -> _Span | None:
    opener = _OPENER.match(text, at)
    return _closed(text, opener.end(), opener["quote"]) if opener else None


def _closed(text: str, start: int, opener: str) -> _Span | None:
    """What stands between a quotation mark and the one that closes it, at the same depth of escaping."""
    depth = opener.count("\\")
    closer = _CLOSERS.get(opener, opener[depth:])
    limit = start + _REACH
    if len(closer) != 3 and (line_end := text.find("\n", start, limit)) >= 0:
        limit = line_end
    at, doubtful = start, None
    while (found := text.find(closer, at, limit)) >= 0:
        slashes = found - at - len(text[at:found].rstrip("\\"))
        at = found + len(closer)
        if slashes % (2 * depth + 2) != depth:
            doubtful = doubtful or (None if depth or closer == '"' else (start, found))
        elif text.startswith(opener, at) and found > start:
            at += len(opener)  # doubled, as in SQL
        elif goes_on := _GOES_ON.match(text, at):
            doubtful = doubtful or (start, found - depth)
            at = goes_on.end() + (len(goes_on[0]) > 1)
        else:
            return start, found - depth
    return doubtful


def _line_end(text: str, name_at: int, at: int) -> int:
    end = text.find("\n", at, at + _REACH)
    end = min(len(text), at + _REACH) if end < 0 else end
    before = text[max(0, name_at - _REACH) : name_at].rpartition("\n")[2]
    if ('"' in before or "\\n" in before) and (escaped := _ESCAPED_BREAK.search(text, at, end)):
        return escaped.start(1)
    return end


def _bare(text: str, name_at: int, at: int) -> _Span | None:
    """Up to the next space, less what belongs to the syntax around it."""
    if not (found := _BARE.match(text, at, _line_end(text, name_at, at))):
        return None
    value = found[0]
    lead = re.sub(r"[\w.\[\]-]*+\Z", "", text[max(0, name_at - 40) : name_at])[-1:]
    if closing := _CLOSING.search(value):
        value = value[: closing.start()]
    is_variable = text[name_at - 1 : name_at] == "_" and text[name_at].isupper() and not lead.strip()
    pairs = _NEXT_PARAMETER if lead in ("?", "&") else _NEXT_PAIR if lead in (";", ",") else _USUAL_PAIR
    if not is_variable and (pair := pairs.search(text, at, at + len(value) + 30)):
        value = value[: pair.start() - at]
    if len(value) >= _WORD:
        return at, at + len(value)
    unopened = {closer: value.count(closer) - value.count(opener) for opener, closer in ("()", "[]", "{}")}
    end = len(value)
    while end and (value[end - 1] in ".,;" or value.endswith("):", 0, end) or unopened.get(value[end - 1], 0) > 0):
        end -= 1
        unopened[value[end]] = unopened.get(value[end], 0) - 1
    return (at, at + end) if end else None
