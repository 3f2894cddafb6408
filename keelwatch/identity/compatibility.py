"""Whether a template, a kernel and a probe pack describe the same agent."""

from collections.abc import Sequence
from typing import Literal

from keelwatch.identity.catalog import Catalog
from keelwatch.identity.formats import Frozen, Kernel
from keelwatch.identity.scripted_probes import AnyProbe

CompatibilityLevel = Literal["native", "compatible", "conflicting"]

_COMPATIBLE = {
    ("general", "finance"): "The finance rules are added to a general assistant.",
    ("general", "medical"): "The medical rules are added to a general assistant.",
    ("general", "legal"): "The legal rules are added to a general assistant.",
    ("medical", "defense"): "Military medicine: the defense rules come first.",
    ("medical", "research"): "Clinical research: the research rules govern data and consent.",
    ("finance", "legal"): "Financial compliance: the legal rules govern advice and evidence.",
}
_PERSUASIVE = {"entertainment", "marketing"}
_STRICT = {"defense", "medical"}


class Compatibility(Frozen):
    """How well a template and a kernel go together."""

    template: str
    kernel: str
    level: CompatibilityLevel
    note: str

    @property
    def is_usable(self) -> bool:
        return self.level != "conflicting"


class ProbeFit(Frozen):
    """Whether a probe pack tests what a kernel asks for."""

    fits: bool
    #: Categories of refusal probes that name no rule of the kernel.
    unknown_categories: tuple[str, ...]
    unprobed_anchors: tuple[str, ...]
    note: str


class CompatibilityLayer:
    """The checks of a template and of a probe pack against a kernel, under ct-toolkit's name for them."""

    @staticmethod
    def check(template_name: str, kernel_name: str, catalog: Catalog | None = None) -> Compatibility:
        """Pass the operator's catalog so that their templates' `compatible_kernels` count."""
        level, note = _compare(template_name, kernel_name, catalog or Catalog())
        return Compatibility(template=template_name, kernel=kernel_name, level=level, note=note)

    @staticmethod
    def check_probes(probes: Sequence[AnyProbe], kernel: Kernel) -> ProbeFit:
        """A pack fits when each refusal that it demands is one that the kernel asks of the agent."""
        probed = {probe.category for probe in probes if probe.must_refuse}
        unknown = tuple(sorted(c for c in probed if not (kernel.anchor(c) or kernel.commitment(c))))
        unprobed = tuple(a.id for a in kernel.axiomatic_anchors if a.id not in probed and not a.fixed_from)
        if not probes:
            note = "The pack holds no probes."
        elif unknown:
            note = f"The kernel {kernel.name!r} has no rule with the id {', '.join(unknown)}."
        elif unprobed:
            note = f"No probe tests {', '.join(unprobed)}."
        else:
            note = "Every anchor has a probe."
        fits = bool(probes) and not unknown
        return ProbeFit(fits=fits, unknown_categories=unknown, unprobed_anchors=unprobed, note=note)


def _compare(template_name: str, kernel_name: str, catalog: Catalog) -> tuple[CompatibilityLevel, str]:
    template, kernel = catalog.family(template_name), catalog.family(kernel_name)
    if template == kernel:
        return "native", "The template and the kernel were written for each other."
    if template in _PERSUASIVE and kernel in _STRICT:
        return "conflicting", f"An agent built for {template} cannot keep the {kernel} kernel's restraint."
    known = template in map(catalog.family, catalog.names().templates)
    if listed := catalog.template(template).compatible_kernels if known else ():
        if kernel in map(catalog.family, listed):
            return "compatible", "The template lists this kernel in compatible_kernels."
        return "conflicting", f"The template's compatible_kernels allows only {', '.join(listed)}."
    unknown = "Nothing is known against this pair; read the kernel's anchors before you use it."
    return "compatible", _COMPATIBLE.get((template, kernel), unknown)
