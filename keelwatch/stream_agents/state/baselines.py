"""One release's baseline, as parts of its agent's document in the live state."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import Field

from keelwatch.divergence.drift.detector import DriftDetector
from keelwatch.divergence.drift.mistakes import Mistakes
from keelwatch.divergence.health.suite import HealthTests
from keelwatch.stream_agents.ports.state import Stored, parse_stored

TESTS = "#tests"


class BaselineTests(Stored):
    """How a release's tests stand, beside what its drift detector holds."""

    mistakes: Mistakes = Field(default_factory=Mistakes)
    health: HealthTests = Field(default_factory=HealthTests)
    incidents: dict[str, str] = Field(default_factory=dict)
    """The open incident of each test. Tests that see one fault share one."""
    joinable_for: int = 0
    """For how many more events another test's alert is taken to be of the same fault as the last one raised."""
    untold_changes: list[str] = Field(default_factory=list)
    untold_direction: dict[str, float] = Field(default_factory=dict)
    """What the tests that joined an incident found. Its next confirmation says it."""
    from_history: list[str] = Field(default_factory=list)
    """The tests whose drift has been seen only in an old log."""
    inherited: bool = False
    """The baseline is its predecessor's."""
    on_trial: bool = False
    reported: int = 0
    """On how many events its last release report was."""
    came_with_release: bool = False
    """Its open drift began when it did."""
    left_out: int = 0
    """It rises with each event that is kept out of the drift test, and falls with each other one."""


@dataclass
class ReleaseBaseline:
    """A release's drift detector, and its other tests."""

    detector: DriftDetector
    tests: BaselineTests = field(default_factory=BaselineTests)

    @classmethod
    def load(cls, parts: Mapping[str, bytes], *, false_alarm_every: int) -> "ReleaseBaseline":
        """Raises BadInputError."""
        own = {name: part for name, part in parts.items() if name != TESTS}
        detector = DriftDetector.load(own, false_alarm_every=false_alarm_every)
        return cls(detector, parse_stored(BaselineTests, parts[TESTS]))

    def dump(self, *, everything: bool) -> dict[str, bytes | None]:
        return self.detector.dump(everything=everything) | {TESTS: self.tests.model_dump_json().encode()}
