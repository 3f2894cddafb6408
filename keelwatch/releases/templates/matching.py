"""Chooses the template that a prompt is nearest to."""

from collections.abc import Mapping, Sequence

from keelwatch.releases.templates.alignment import pair_alike, weight
from keelwatch.releases.templates.prompt import NO_PROMPT, Sentence
from keelwatch.releases.templates.template import Fit, PromptTemplate

_RUNNING_EVENTS = 14
_SHORT_TEMPLATE = 3


def nearest(templates: Mapping[int, PromptTemplate], sentences: Sequence[Sentence]) -> tuple[int, Fit] | None:
    """None if the prompt has nothing of any template."""
    fits = {number: each.fit(sentences) for number, each in templates.items()}

    def rank(number: int) -> tuple[int, bool, int]:
        fit = fits[number]
        return fit.shared - fit.lacking, not fit.marks, templates[number].last_used

    def likeness(number: int) -> int:
        """A short template may have had its only sentence reworded."""
        fixed = templates[number].fixed
        pairs = pair_alike(fixed, sentences).values() if len(fixed) <= _SHORT_TEMPLATE else ()
        return fits[number].shared + weight(both for _, both in pairs)

    candidates = [number for number, fit in fits.items() if fit.shared > fit.lacking]
    all_variable = [number for number, fit in fits.items() if not fit.marks]
    if candidates:
        best = max(candidates, key=rank)
    elif all_variable and NO_PROMPT not in sentences:
        best = all_variable[0]
    elif alike := {number: shared for number in fits if (shared := likeness(number))}:
        best, candidates = max(alike, key=lambda number: (alike[number], rank(number))), list(alike)
    else:
        return None
    if fits[best].marks:
        # An edit is made to what is running, even where an older template is a little nearer.
        used = {n: templates[n].last_used for n in candidates if templates[n].family == templates[best].family}
        best = max((n for n in used if used[n] >= max(used.values()) - _RUNNING_EVENTS), key=rank)
    return best, fits[best]
