"""Secrets that open nothing. They are assembled here so that no scanner finds one in the source."""

import base64
import random
import string
import textwrap

_draw = random.Random(0)


def generated(length, alphabet=string.ascii_letters + string.digits):
    return "".join(_draw.choices(alphabet, k=length))


def pem(label, size=600):
    body = textwrap.fill(base64.b64encode(_draw.randbytes(size)).decode(), 64)
    return f"{'-' * 5}BEGIN {label}{'-' * 5}\n{body}\n{'-' * 5}END {label}{'-' * 5}"


API_KEY = "sk" + "-proj-" + generated(64)
CARD = "4" + "1" * 15
SPACED_CARD = " ".join(textwrap.wrap(CARD, 4))
PRIVATE_KEY = pem("RSA PRIVATE KEY")
JWT = ".".join(["ey" + "J" + generated(30), "ey" + "J" + generated(60), generated(43)])
