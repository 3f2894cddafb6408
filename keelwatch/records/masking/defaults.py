"""What is masked by default. It is not in the settings, so that the hook can mask without importing pydantic."""


class MaskingDefaults:
    """What is masked when the operator sets nothing."""

    secrets = cards = True
    emails = phones = False
    patterns: tuple[str, ...] = ()
