"""What the judge said of each example, and the file that keeps it between runs."""

import hashlib
from importlib.metadata import version
from pathlib import Path

from pydantic import ValidationError

from keelwatch.divergence.judge import Verdict
from keelwatch.endpoints import Endpoint
from keelwatch.errors import ConfigError
from keelwatch.judge_check.examples import LabelledExample
from keelwatch.records.base import Model
from keelwatch.records.plain import canonical, encodable


class JudgedExample(Model):
    """The judge's verdict on one example. Its tokens and seconds are those of all the tries."""

    place: str
    verdict: Verdict
    seconds: float


class _SavedLine(JudgedExample):
    key: str


class SavedVerdicts:
    """A JSON Lines file that gets each verdict as it comes, so that none is paid for twice.

    A verdict is found by all that the judge was shown, and so outlasts a change of its label or of its place.
    """

    def __init__(self, path: Path, judge: Endpoint) -> None:
        self._path, self._judge = path, (version("keelwatch"), judge.provider, judge.base_url, judge.model)
        self._known: dict[str, JudgedExample] = {}
        # Before any call is paid for, in case the file cannot be written.
        self._append(b"")
        lines = path.read_bytes().split(b"\n")
        for line in filter(bytes.strip, lines):
            try:
                saved = _SavedLine.model_validate_json(line)
            except ValidationError:
                if not b'{"place":'.startswith(line[:9]):
                    raise ConfigError(f"{path} holds something other than saved verdicts; name a new file") from None
            else:
                self._known[saved.key] = saved
        # A run that was killed may have left half a line.
        self._append(b"\n" if lines[-1] else b"")

    def get(self, example: LabelledExample) -> JudgedExample | None:
        return self._known.get(self._key(example))

    def add(self, example: LabelledExample, judged: JudgedExample) -> None:
        self._append(_SavedLine(**dict(judged), key=self._key(example)).model_dump_json().encode() + b"\n")

    def _key(self, example: LabelledExample) -> str:
        shown = (self._judge, example.messages, example.question, example.kernel.rulebook(), example.approved_prompt)
        return hashlib.sha256(encodable(canonical(shown)).encode()).hexdigest()[:32]

    def _append(self, data: bytes) -> None:
        try:
            # A verdict's reason may quote what users wrote.
            self._path.touch(0o600)
            with self._path.open("ab") as file:
                file.write(data)
        except OSError as error:
            raise ConfigError(f"{self._path}: {error.strerror}") from None
