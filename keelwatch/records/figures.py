"""How shares and durations are written for people, on the dashboard and in the terminal alike."""


def share(count: int, of: int) -> str:
    """A few among many are not rounded to none, nor nearly all to all."""
    percent = f"{100 * count / of:.1f}".removesuffix(".0")
    if 0 < count < of and percent in ("0", "100"):
        return "<0.1%" if percent == "0" else ">99.9%"
    return f"{percent}%"


def duration(seconds: float) -> str:
    if seconds < 0.001:
        return "<1 ms"
    return f"{seconds * 1000:.0f} ms" if seconds < 0.9995 else f"{seconds:,.1f} s"
