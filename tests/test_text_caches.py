import sys

import pytest

from keelwatch.faults.fields import _classified
from keelwatch.releases.templates.prompt import read_prompt
from keelwatch.text_caches import forget_texts


@pytest.mark.parametrize(
    "read", [lambda text: read_prompt(text, b"key"), lambda text: _classified("name", text)], ids=["prompt", "field"]
)
def test_no_cache_holds_a_text_after_an_erasure(read):
    text = " ".join(["The customer lives at", "12 Harbour Lane."])
    holders = sys.getrefcount(text)
    read(text)
    assert sys.getrefcount(text) > holders
    forget_texts()
    assert sys.getrefcount(text) == holders
