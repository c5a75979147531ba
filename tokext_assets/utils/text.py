"""Shortens text."""


def up_to_a_space(text: str, after: float) -> str:
    """Without its last, perhaps broken, word, if that starts after this offset."""
    return text[:space] if (space := text.rfind(" ")) > after else text
