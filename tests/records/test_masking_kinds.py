"""Each way to write a password or a card, crossed with the values that it may have. All values are made up."""

import json
import random
import shlex
import string
from urllib.parse import quote
from xml.sax.saxutils import escape

import pytest

from keelwatch.records.masking import Masker

MASKER = Masker()
MARK = "[masked:password]"

UNSPACED = [
    *(
        "Fern;Gully2931!",
        "Qw7&hT3!mmZ82",
        "p@ss/w0rd#1x",
        "$ecr3t%Zebra",
        "Tr0ub4(dor&3",
        "a,b<c>d[9]Kq",
        "*Starry9night",
    ),
    *(
        "Zx9=kLm==",
        "{Brace7}open",
        "Grüße2931!",
        "Секрет2931",
        "hunter2",
        "Plum#Tree!Gate",
        "o'Neil_77x",
        "back\\slash9Z",
    ),
    *('dou"ble9Z', "%Percent9z", "<Angle9z", "Colon:9:Zed"),
]
SPACED = ["correct horse battery staple", "Blue Moon; 42 rising", 'say "when" 9 times', "it's 9 o'clock", "letmein"]


def in_json(value):
    return json.dumps(value, ensure_ascii=False)[1:-1]


def doubled(mark):
    return lambda value: value.replace(mark, mark * 2)


QUOTED = [
    ('{"user": "ada", "password": "…", "port": 5}', in_json),
    ('{"db":{"pwd":"…"},"n":1}', in_json),
    ('{"arguments": "{\\"newPassword\\": \\"…\\", \\"n\\": 1}"}', lambda value: in_json(in_json(value))),
    ('[{"name": "DB_PASSWORD", "value": "…"}]', in_json),
    ('[db]\npassphrase = "…"\nport = 5', in_json),
    ('password = """…"""\nport = 5', in_json),
    ("db:\n  pass: '…'\n  port: 5", doubled("'")),
    ('export SMTP_PASS="…" && run', in_json),
    ("PGPASSWORD='…' psql shop", lambda value: shlex.quote(f" {value}")[2:-1]),
    ('login --password "…" --verbose', in_json),
    ('connect(sep=" ", password="…")', in_json),
    ('login --sep ":" --password "…"', in_json),
    ('client.setPassword("…");', in_json),
    ('password: str = "…"', in_json),
    ('network={\n  psk="…"\n}', in_json),
    ("$config['password'] => '…',", doubled("'")),
    ("<user>ada</user><Password>…</Password>", escape),
    ('<wsse:Password Type="text">…</wsse:Password>', escape),
    ("<password><![CDATA[…]]></password>", str),
    ('<add key="DbPassword" value="…" />', lambda value: escape(value, {'"': "&quot;"})),
    ('<db user="ada" password="…"/>', lambda value: escape(value, {'"': "&quot;"})),
    ("Driver={SQL Server};UID=ada;PWD={…};Database=shop", doubled("}")),
    ('Server=db;Password="…";User Id=ada', doubled('"')),
    ("host=db password='…' dbname=shop", lambda value: value.replace("\\", "\\\\").replace("'", "\\'")),
    ("CREATE USER ada IDENTIFIED BY '…';", doubled("'")),
    ("ALTER ROLE ada WITH ENCRYPTED PASSWORD '…';", doubled("'")),
    ("https://example.com/in?user=ada&password=…&v=1", lambda value: quote(value, safe="")),
    ('curl -u "ada:…" https://example.com', in_json),
    ("db:\n  password: |\n    …\n  port: 5", str),
    ("My password is “…”, I think.", str),
    ("パスワードは「…」です。", str),
]
BARE = [
    *("password=…", "USER=ada\nDB_PASSWORD=…\nPORT=5", "db:\n  password: …\n  port: 5", "[db]\npassword = …\nport = 5"),
    *("Driver=x;UID=ada;PWD=…;", "Server=db;Pwd=…;User Id=ada", "jdbc:mysql://db/shop?user=ada&password=…&ssl=true"),
    *("host=db password=… dbname=shop", "login --password=… -v", "login --db-pass … -v", "java -Ddb.password=… App"),
    *("mysql -u ada -p… shop", "sshpass -p … ssh db", "docker login -u ada -p … host", "curl -u ada:… example.com"),
    *("postgres://ada:…@db.example.com/shop", "ada:…@tcp(db:3306)/shop", "X-Auth-Password: …\nAccept: text"),
    *("- name: DB_PASSWORD\n  value: …\n- name: PORT", "machine db login ada password …", "**Password:** …"),
    *("My password is ….", "The password for the admin account is …, thanks", "Set my password to … please"),
    *("Mein Passwort lautet …", "Kennwort: …", "Mon mot de passe est …", "Contraseña: …", "senha=…", "Мой пароль: …"),
    *("我的密码是…，谢谢", "パスワード：…", "비밀번호: …", "pw: …", "adminPwd=…", "| Password | … |", "Password:\n…\n"),
    *("bindpw …", "masterauth …", "REDIS_PASS=…", "firewall_pass=…", "wifipass=…", "ldappw=…"),
    *("PASSWORD_MYSQL=…", "jdbc:sqlserver://db:1433;user=ada@example.com;password=…;encrypt=true"),
]


@pytest.mark.parametrize(("form", "spell"), QUOTED, ids=[form for form, _ in QUOTED])
def test_a_quoted_password_is_masked_whole_whatever_it_holds(form, spell):
    texts = [form.replace("…", spell(value)) for value in UNSPACED + SPACED]
    assert {text: found for text in texts if (found := MASKER.text(text)) != form.replace("…", MARK)} == {}


@pytest.mark.parametrize("form", BARE)
def test_a_bare_password_is_masked_whole_whatever_its_punctuation(form):
    texts = [form.replace("…", value) for value in UNSPACED]
    assert {text: found for text in texts if (found := MASKER.text(text)) != form.replace("…", MARK)} == {}


@pytest.mark.parametrize("form", [form for form in BARE if "\n" in form or "=" in form])
def test_a_bare_password_in_a_json_string_leaves_the_json_valid(form):
    texts = [json.dumps({"file": form.replace("…", value), "n": 1}) for value in UNSPACED]
    wanted = json.dumps({"file": form.replace("…", MARK), "n": 1})
    assert {text: found for text in texts if (found := MASKER.text(text)) != wanted} == {}


@pytest.mark.parametrize(
    "form", ["db:\n  password: … # ours\n  port: 5", "GPG_PASSPHRASE=…\nPORT=5", "Server=db;Password=…;User Id=ada"]
)
@pytest.mark.parametrize(
    "value", ["correct horse battery staple", "Blue Moon 42!", "letmein", "482913", "MyPassword1", "topsecret"]
)
def test_a_setting_is_masked_even_if_it_is_plain_words(form, value):
    assert MASKER.text(form.replace("…", value)) == form.replace("…", MARK)


@pytest.mark.parametrize(
    "form", ["SECRET_KEY = '…'", '{"client_secret": "…"}', "API_TOKEN=…", "Cookie: theme=dark; sid=…"]
)
def test_a_key_with_punctuation_is_masked_whole(form):
    assert "Zq" not in MASKER.text(form.replace("…", "x8Zq#k2(Zq!m4$Zq@9Zq&7Zq"))


@pytest.mark.parametrize(
    ("form", "value"),
    [
        *(("client_secret=…", "hunter2"), ("clientSecret: '…'", "Plum#Tree!Gate"), ("DB_SECRET=…", "Vq83kLm0")),
        *(("JWT_SECRET=…", "mysupersecretvalue"), ("API_KEY=…", "VqkLmZpxTrWbNsHd"), ("token=…", "Vq83kLm02Zpx")),
        *(("STRIPE_KEY=…", "Vq83kLm02Zpx" * 2), ("APP_KEY=…", "base64:Vq83kLm02ZpxTr="), ("GH_PAT=…", "Vq83kLm02" * 3)),
        *(("PresharedKey = …", "Vq83kLm02Zpx="), ('{"auth": "…"}', "Vq83kLm02Zpx" * 2)),
        *(("CREDENTIALS=…", "a:Vq83kLm02" * 2), ('{"secret": "…"}', "hunter22"), ("UID=ada;PWD=…;", "/Vq8/3kLm")),
        *(("get(url, auth=('ada', '…'))", "Fern;Gully"), ('HTTPBasicAuth("ada", "…")', "o'Neil_77x")),
    ],
)  # fmt: skip
def test_a_secret_is_masked_under_any_services_name(form, value):
    assert MASKER.text(form.replace("…", value)) in (form.replace("…", mark) for mark in (MARK, "[masked:secret]"))


@pytest.mark.parametrize(
    "text",
    [
        *("idempotency_key=Vq83kLm02ZpxVq83kLm0", "PUBLIC_KEY=Vq83kLm02ZpxVq83kLm0", "SORT_KEY=created_at"),
        *("API_KEY=yourapikeyhere", "API_KEY=apiKeyValue", "client_secret=client_secret", "existingSecret: db-creds2"),
        *('IPV4_PAT = "(?:[0-9]{1,3}x){3}"', "X509WorkloadAuth as X509WorkloadAuth"),
        *("auth: oauth2", "author=Vq83kLm02Zpx", "auth=('user', 'password')", "credentials: 'same-origin'"),
        *(
            "The secret is Python3.",
            "token: ERC20Token",
            "MY_PATH=Vq83kLm02Zpx",
            "secret_key = settings.key2",
            "api_key=args[1]",
        ),
        *(
            "PWD=/home/ada OLDPWD=/tmp",
            '{"pwd": "/srv/app2"}',
            "pwd: print the directory",
            "cd $(pwd) && cat /etc/passwd",
        ),
        *("max_tokens=100 token_count=1234567", "bypass=true first_pass=enabled compass: North1east", "pass=1 fail=0"),
        *("password = request.form['password']", "connect(user=user, password=password)", "password: string;"),
        *('password = input("Password: ") + str("x")', "password=os.environ.get('PW')", "self.password = new_password"),
        *(
            "password: ${DB_PASSWORD}",
            "PASSWORD=$DB_PASSWORD",
            "password: {{ vault.db }}",
            "password=<your password>",
            "PASSWORD_HASHER=bcrypt",
            "def read(name, pwd=None):",
            "user, password = auth",
            "getent passwd `whoami`",
            "Use the --password option.",
            "find / -name mysql -print",
        ),
        *('"password": "********"', '"password": null', '"password": {"type": "string"}', '["password", "email"]'),
        *(
            "password_min_length=12",
            "PASSWORD_FILE=/run/secrets/db1",
            "Your password is incorrect.",
            "mysql -u ada -p shop",
        ),
        *(
            "Password: must be at least 8 characters",
            "The password is SHA-256 hashed.",
            '<input type="password" id="p1">',
        ),
        *("mkdir -p build2/x && ssh -p 2222 db", "It was identified by Smith2020.", "https://example.com:8080/@ada"),
        *(
            "Order 112-4839201-5561234 at 1767607200000",
            "2019 2020 2021 2022 2023",
            "20260105103000 1767607200000000005",
        ),
        *("4111111111111111.25", "0.4111111111111111", "41111111-1111-1111-8111-411111111117", "ab4111111111111111cd"),
    ],
)
def test_ordinary_text_and_code_stay(text):
    assert MASKER.text(text) == text


@pytest.mark.parametrize(
    "name",
    ["pwd", "PWD", "pass", "db_pass", "dbPass", "userPwd", "passphrase", "password2", "password_confirmation",
     "user[password]", "db.password", "Kennwort", "contraseña", "mot_de_passe", "пароль", "密码", "パスワード"],
)  # fmt: skip
def test_a_field_is_masked_by_any_name_of_a_password(name):
    fields = [{name: "letmein"}, {name: 482913}, {name: ["letmein"]}, {"name": name, "value": "letmein"}]
    assert not any(secret in json.dumps(MASKER.mask(fields)) for secret in ("letmein", "482913"))


def test_a_password_in_a_list_of_arguments_is_masked_and_other_fields_stay():
    assert MASKER.mask(["login", "--password", "letmein", "-v"]) == ["login", "--password", "[masked:secret]", "-v"]
    kept = [{"pwd": "/home/ada", "pass": True, "boarding_pass": "AB1234", "required": ["password", "email"]}]
    assert MASKER.mask(kept) == kept


def card(prefix, length):
    body = prefix + "".join(random.Random(prefix + str(length)).choices(string.digits, k=length - len(prefix) - 1))
    total = sum(sum(divmod(int(digit) * (2 - place % 2), 10)) for place, digit in enumerate(body[::-1]))
    return body + str(-total % 10)


def grouped(number, separator):
    sizes = {14: (4, 6, 4), 15: (4, 6, 5)}.get(len(number), (4, 4, 4, 4, 3))
    groups = [number[sum(sizes[:n]) : sum(sizes[: n + 1])] for n in range(len(sizes))]
    return separator.join(filter(None, groups))


NETWORKS = {
    "4": (13, 16, 19), "51": (16,), "2221": (16,), "37": (15,), "36": (14, 16, 19), "3530": range(16, 20),
    "6011": range(16, 20), "62": range(16, 20), "81": (16, 19), "2200": range(16, 20), "5018": range(12, 20),
    "6759": range(12, 20), "508": (16,), "9792": (16,), "5061": (16, 19),
}  # fmt: skip
CARDS = [card(prefix, length) for prefix, lengths in NETWORKS.items() for length in lengths]
FULL_WIDTH = str.maketrans(string.digits, "０１２３４５６７８９")
ARABIC = str.maketrans(string.digits, "٠١٢٣٤٥٦٧٨٩")


@pytest.mark.parametrize("separator", ["", " ", "-", "\xa0", "\u202f", "\u3000", "–", " - ", "  ", "%20"])
@pytest.mark.parametrize("form", ["Use ….", "… 12/29 123", "No. 7, …, 2029", "番号は…です"])
def test_a_card_of_any_network_is_masked_in_its_groups(separator, form):
    texts = [form.replace("…", grouped(number, separator)) for number in CARDS]
    assert {text for text in texts if MASKER.text(text) != form.replace("…", "[masked:card]")} == set()


@pytest.mark.parametrize("digits", [FULL_WIDTH, ARABIC], ids=["full-width", "arabic"])
def test_a_card_is_masked_in_any_script(digits):
    assert {MASKER.text(grouped(number, " ").translate(digits)) for number in CARDS} == {"[masked:card]"}


@pytest.mark.parametrize("number", [card("57", 12), card("1", 15), card("4", 18), card("7", 17)])
def test_a_number_of_a_rare_range_is_a_card_only_where_it_is_called_one(number):
    assert MASKER.text(f"Order {number}, card no. {number}") == f"Order {number}, card no. [masked:card]"
    assert MASKER.mask([{"order": int(number), "cardNumber": int(number)}]) == [
        {"order": int(number), "cardNumber": "[masked:card]"}
    ]


def test_a_json_number_is_masked_as_a_string():
    for number in CARDS:
        assert MASKER.mask([int(number)]) == ["[masked:card]"]
        assert json.loads(MASKER.text(f'{{"all": [1, {number}], "as": "1, {number}, 2"}}')) == {
            "all": [1, "[masked:card]"],
            "as": "1, [masked:card], 2",
        }
        text = json.dumps({"n": int(number), "password": 482913})
        assert json.loads(MASKER.text(text)) == {"n": "[masked:card]", "password": MARK}
        assert json.loads(json.loads(MASKER.text(json.dumps(text)))) == {"n": "[masked:card]", "password": MARK}


def test_masking_any_mixture_twice_changes_nothing_more():
    draw = random.Random(0)
    forms = [*BARE, *(form for form, _ in QUOTED)]
    values = [*UNSPACED, *SPACED, *forms, *CARDS[:9], "", MARK]
    for _ in range(1500):
        parts = [draw.choice(forms).replace("…", draw.choice(values)) for _ in range(draw.randint(1, 3))]
        once = MASKER.text(draw.choice(["", " ", "\n", ";", '"']).join(parts))
        assert MASKER.text(once) == once, parts


@pytest.mark.parametrize("text", ['--password "' * 40, 'PASS="%a9 ' * 40, "ada:Zq7" * 40 + "@tcp(db)"], ids=range(3))
def test_one_mark_does_not_lead_to_the_next(text):
    assert MASKER.text(MASKER.text(text)) == MASKER.text(text)


@pytest.mark.parametrize(
    ("form", "code"),
    [
        *((form, "737") for form in ("Exp 03/30, CVV …", "cvc: ….", "The security code is … and", "**CVV2:** …")),
        *((form, "4821") for form in ("My PIN is …!", "pin=…&next=1", "PIN code: …", "<pin>…</pin>", "ATM PIN …")),
        ('{"cardPin": "…", "n": 1}', "482193"),
        ("PIN: …", "1234"),
    ],
)
def test_a_pin_or_a_security_code_is_masked_after_its_name(form, code):
    assert MASKER.text(form.replace("…", code)) == form.replace("…", "[masked:secret]")


def test_such_a_code_is_masked_in_a_field_and_json_still_parses():
    given = {"card": {"cvv": 737, "securityCode": "0737", "card_pin": "4821", "month": 1230}, "pin": 13}
    masked = {"card": dict.fromkeys(given["card"], "[masked:secret]") | {"month": 1230}, "pin": 13}
    assert MASKER.mask(given) == json.loads(MASKER.text(json.dumps(given))) == masked


@pytest.mark.parametrize(
    "text",
    [
        *("Shipping: 1200", "spin 3000 times", "Pin 1000 messages", "Connect pin 13", "pin 2024.10", "CVV: 3 digits"),
        *(
            "The PIN is 1234.",
            "Bengaluru, PIN code 560001",
            "pincode: 560001",
            "pin: 2026-01-05",
            "Social Security 2024",
        ),
    ],
)
def test_other_numbers_near_those_words_stay(text):
    assert MASKER.text(text) == text


@pytest.mark.parametrize("form", ["Gift card and PIN: …", "card/CVV: … thanks"])
def test_a_card_after_those_words_is_masked_whole(form):
    assert MASKER.text(form.replace("…", "4111 1111 1111 1111")) == form.replace("…", "[masked:card]")
