"""Bytes as text, for rule files, standard input and `.onnxtxt` models alike; counts as words."""

import json


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32. Anything else raises a `ValueError` that tells the user why."""
    try:
        # It goes by the byte order mark, or else by the zeros in the first character.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        found = f"byte 0x{error.object[error.start]:02x} on line {line}"
        raise ValueError(f"{found} is not {error.encoding.upper()}; save it as UTF-8") from None
    if "\0" in text:
        raise ValueError("this is binary, and not text")
    return with_plain_line_ends(text)


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def plural(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
