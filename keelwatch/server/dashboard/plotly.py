"""Plotly's script, as its Python package ships it. The package is found and not imported."""

import base64
import functools
import hashlib
import re
from importlib.util import find_spec
from pathlib import Path


def folder() -> Path:
    package = find_spec("plotly")
    assert package and package.origin
    return Path(package.origin).with_name("package_data")


@functools.cache
def style_sources() -> str:
    """For a Content-Security-Policy: the hashes of the style elements that it adds. It fills the empty one by rule."""
    styles = re.findall(rb"\.textContent=`(\.maplibregl-[^`]*)`", (folder() / "plotly.min.js").read_bytes())
    return " ".join(f"'sha256-{base64.b64encode(hashlib.sha256(style).digest()).decode()}'" for style in [b"", *styles])
