"""The names that secrets go by, and what a value must look like to be taken for one."""

import functools
import re
from typing import Literal

NameKind = Literal["password", "short", "key", "doubtful"]
"""What a name says of its value.

`password` is a password whatever it looks like, and `key` a key. `short` may mean something else, as `pwd` and `pass`
do. `doubtful` often does, as `token` does.
"""

_ABROAD = (
    *("kennwort", "contraseña", "contrasena", "senha", "wachtwoord", "hasło", "haslo", "heslo", "lösenord", "lozinka"),
    *("adgangskode", "salasana", "jelszó", "şifre", "sifre", "kata sandi", "mật khẩu", "пароль", "парола", "κωδικός"),
    *("密码", "密碼", "口令", "パスワード", "パスフレーズ", "暗証番号", "비밀번호", "패스워드"),
    *("كلمة المرور", "كلمة السر", "رمز عبور", "סיסמה", "पासवर्ड", "รหัสผ่าน"),
)
_PASSWORDS = "|".join(
    [
        r"pass[ _-]?(?:wor[dt]|phrase|code)|passw(?:rd|d)|passord|pswd|mot[ _-]?de[ _-]?passe|palavra[ _-]?passe",
        "requirepass|masterauth|(?:bind|root)pw",
        *(word.replace(" ", "[ _-]?") for word in _ABROAD),
    ]
)
_SHORT = "pass|pword|pwd|psw|pw|psk|mdp|clave|parol[aă]"
KEYS = ("api", "secret", "private", "access", "encryption", "signing", "master", "shared", "license")
_KEYS = (
    rf"(?:{'|'.join(KEYS)})[ _-]?key|(?:client|app|api|jwt|webhook)[ _-]?secret"
    r"|(?:access|refresh|auth|api|session|bearer)[ _-]?token"
)
_DOUBTFUL = r"secret|token|credential|(?<![a-z0-9])auth(?![a-z0-9_-])|(?<=_)key|(?:(?<=gh_)|(?<=hub_)|(?<=lab_))pat"
NAME = re.compile(rf"(?P<password>{_PASSWORDS})|(?P<short>{_SHORT})|(?P<key>{_KEYS})|(?P<doubtful>{_DOUBTFUL})")
"""In a text in lower case."""

HINTS = (
    *("pass", "pw", "psw", "psk", "mdp", "clave", "parol", "key", "secret", "token", "credential", "auth", "_pat"),
    *(word.split()[-1] for word in _ABROAD),
)
"""Each name holds one of these."""

ENDING = re.compile(
    r"(?:s|[_.-]?(?:confirm(?:ation|ed)?|again|repeat|new|old|value|plain(?:text)?|hash|base(?:64)?|b64"
    r"|prod(?:uction)?|dev|staging|test|admin|root|db))?_?[0-9]{0,2}(?![a-z0-9_])"
)
"""What may follow a name and leave it a secret's. `password_file` and `token_count` are none."""

_OTHER_PASSES = re.compile(
    r"(?<![a-z])(?:by|com|sur|tres|over|under|encom|boarding|first|second|third|last|next|single|multi|one|two|forward"
    r"|backward|render|low|high|band|day|season|bus|rail|mountain|is|did|all|must|should|num|tests?|checks?)[ _-]?\Z"
)
_JOINED = re.compile(
    r"(?:\A|[^a-z]|\\[nrt]|db|pg|sql|user|admin|root|store|key|ssh|smtp|ftp|mail|new|old|my|proxy|bind|ldap|redis|mongo"
    r"|wifi|wpa|vpn|login|auth|api|app|master|cert|ssl|imap|http)\Z"
)
_OTHER_KEYS = re.compile(
    r"(?:pub|public|publishable|site|cache|idempotency|partition|sort|primary|foreign|routing|object|s3|row|host|gpg)_\Z"
)
_OTHER_SECRETS = re.compile(r"(?:\b(?:is|has|top|trade)|existing|pull|tls)[_-]?\Z|[a-z] \Z")
_PLACEHOLDER = re.compile(
    r"""\$(?:[A-Z_][A-Z0-9_]*|[A-Za-z_]+|[0-9]|env:\w+) | \$[{(].*[})] | [$#]?\{\{.*\}\}
    | \#?\{[A-Za-z_.\[\]'"]*[0-9]?\}
    | <[^\W\d]+(?:[ -][^\W\d]+)*> | \[[^\W\d]+(?:[ -][^\W\d]+)*\] | %(?:\(\w+\))?s | %[A-Za-z_]+% | [:@][a-z_]+
    | [*•●xX.…?_#-]+ | \[masked:[a-z-]+\] | __REDACTED__
    | (?i:true|false|null|none|nil|undefined|yes|no|n/a|str|string|text|required|optional|hidden|redacted|empty
        |(?:(?:your|the|enter|insert|confirm)[ _-]?){0,3}(?:pass(?:w(?:or)?d|phrase)?|pwd)(?:[ _-]?here)?
        |your[ _-][a-z _-]+)""",
    re.VERBOSE,
)
_PATH = re.compile(r"(?:~|\.\.?)?/(?:[\w.@ -]+/)+[\w.@ -]*|/[a-z]*|~|[A-Za-z]:[\\/].*")
# Both cases, and digits in two places.
_RANDOM = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*[0-9][A-Za-z]+[0-9])[A-Za-z0-9]+")
_NOT_CHOSEN = re.compile(
    r"[0-9]+(?:[-+/][0-9]*)?-?(?:[a-z]+-)*(?:char|digit|bit|byte|letter|word|day|factor)[a-z-]*|[a-z]+://.*"
    r"|(?i:(?:sha|aes|md|pbkdf|argon|base|utf|rsa|oauth|wpa)-?[0-9]{1,3}[a-z-]*[0-9]{0,3})"
)


def name_at(text: str, lowered: str, found: re.Match[str]) -> NameKind | None:
    """What a match of NAME names. None for the `pass` of `bypass`, and for the word in a mark or a path."""
    start = found.start()
    before = lowered[max(0, start - 12) : start]
    if before.endswith(("masked:", "/etc/", "/bin/", "$", "</")):
        return "password" if before[-1] == "$" and found["password"] else None
    is_camel = text[start].isupper() and text[start - 1 : start].islower()
    if found[0] in ("key", "pat"):
        # STRIPE_KEY is a setting, and sort_key a column.
        return "doubtful" if text[start].isupper() and not _OTHER_KEYS.search(before) else None
    if found[0] == "secret" and not _OTHER_SECRETS.search(before):
        return "key"
    if not found["short"]:
        return "password" if found["password"] else "key" if found["key"] else "doubtful"
    if found[0] == "pass" and _OTHER_PASSES.search(before):
        return None
    return "short" if is_camel or found[0] == "pwd" or _JOINED.search(before) else None


@functools.lru_cache(maxsize=4096)
def field_name(name: str) -> NameKind | None:
    """What a field's name says of its value."""
    lowered = lower(name).rstrip("]_: ")
    if re.fullmatch(r"(?:.*\.|set[_-]?)?cookie", lowered):
        return "key"
    if lowered.endswith(("authorization", "credential", "credentials")):
        return "doubtful"
    for found in NAME.finditer(lowered):
        if ENDING.fullmatch(lowered, found.end()):
            return name_at(name, lowered, found)
    return None


def lower(text: str) -> str:
    """In lower case, with each character in its place."""
    return text.replace("İ", "i").lower()


def is_placeholder(value: str) -> bool:
    """`$PASSWORD`, `<your password>`, `****`, `null`."""
    return not value.strip() or (len(value) < 200 and _PLACEHOLDER.fullmatch(value) is not None)


def is_path(value: str) -> bool:
    return _PATH.fullmatch(value[:200]) is not None


def is_generated(value: str) -> bool:
    """Tells a key from a name in code, a slug or a placeholder such as YOUR_API_KEY_1."""
    return any(
        len(run) >= 8 and not run.isdigit() and (len(run) >= 32 or not run.isalpha())
        for run in re.findall(r"[A-Za-z0-9+/]+", value)
    )


def is_unlike_a_word(value: str) -> bool:
    """Whether it has letters, and digits or symbols among them, as a chosen password has and prose has not."""
    if len(value) < 6 or not re.search(r"[^\W\d_]", value) or _NOT_CHOSEN.fullmatch(value[:200]):
        return False
    return re.search(r"[0-9]|[!#$%&*+;=?@^~|].*[^\W_]|[^\W_][#$%&+=@^~]", value[:200]) is not None


def is_secret(name: NameKind, value: str) -> bool:
    """Whether a value that is surely given to this name is a secret."""
    if is_placeholder(value):
        return False
    if name == "short":
        return len(value) >= 3 and not is_path(value) and not re.fullmatch(r"(?i)pass\w*|fail\w*|\d\.\d+", value)
    if name == "doubtful":
        has_symbols = len(value) >= 10 and re.search(r"[!#$%&*;?@^~]", value) and re.search(r"[0-9]", value)
        if has_symbols and " " not in value:
            return is_unlike_a_word(value)
        if 10 <= len(value) < 16:
            return _RANDOM.fullmatch(value) is not None
        return len(value) >= 16 and value.count(" ") <= 1 and is_generated(value)
    return True
