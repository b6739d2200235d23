"""Recognising the kinds of text in ImageDescription tags."""

from fastdenoise.io.formats.tiff.ifd import Tag, decode_text
from fastdenoise.io.formats.tiff.tag_codes import DESCRIPTION


def is_imagej_description(text: bytes) -> bool:
    """Return True if `text` is ImageJ's list of sizes and units."""
    return text.startswith((b"ImageJ=", b"SCIFIO="))


def is_ome_description(text: bytes) -> bool:
    """Return True if `text` is OME-XML."""
    return text.rstrip(b"\0 \r\n").endswith(b"OME>")


def is_shaped_description(text: bytes) -> bool:
    """Return True if `text` is tifffile's JSON with the shape of a series."""
    return text.startswith(b"{") and b'"shape":' in text


def get_descriptions(tags: list[Tag]) -> list[bytes]:
    """Return the value of each ImageDescription among `tags`."""
    return [tag.value.rstrip(b"\0") for tag in tags if tag.code == DESCRIPTION and tag.value]


def decode_tag_text(value: bytes | None) -> str:
    """Decode the text tag `value`, with a line for each of its NUL-terminated strings."""
    return decode_text((value or b"").rstrip(b"\0")).replace("\0", "\n")


def remove_layout_descriptions(tags: list[Tag]) -> list[Tag]:
    """Return `tags` without the descriptions of how the input's pages were arranged."""
    predicates = (is_ome_description, is_imagej_description, is_shaped_description)
    return [
        tag
        for tag in tags
        if tag.code != DESCRIPTION or not any(predicate(tag.value or b"") for predicate in predicates)
    ]
