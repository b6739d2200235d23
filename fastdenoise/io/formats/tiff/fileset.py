"""Finding the files of a multi-file TIFF dataset, from the first IFD of one of them."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from fastdenoise.exceptions import DataError
from fastdenoise.io import limits
from fastdenoise.io.formats.tiff import tag_codes
from fastdenoise.io.formats.tiff.ifd import IfdReader, decode_text
from fastdenoise.io.guard import open_regular_file, read_regular_file
from fastdenoise.io.reader import MissingFileError
from fastdenoise.io.sequence_names import get_natural_sort_key

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8")
_OME_END_TAG = re.compile(rb"</(\w+:)?OME>\s*$")


@dataclass(frozen=True)
class FileSet:
    """The files of a dataset, and its OME-XML. The first file is the one to open."""

    paths: tuple[Path, ...]
    ome_root: ElementTree.Element | None = None


def is_companion_file(path: Path) -> bool:
    """Return True if the suffix of `path` is that of an OME-XML file without pixels."""
    return path.name.lower().endswith((".ome", ".ome.xml"))


def find_file_set(path: Path) -> FileSet:
    """Find the files of a dataset.

    Parameters
    ----------
    path : Path
        Any of them, including an OME companion file.

    Raises
    ------
    MissingFileError
        If the OME metadata refers to a file that does not exist.
    """
    root = _read_ome_root(path)
    if root is None:
        return FileSet(_find_micromanager_paths(path))
    metadata_path = path
    if (binary_only := root.find("{*}BinaryOnly")) is not None:
        metadata_path = _resolve_file_name(path.parent, binary_only.get("MetadataFile", ""))
        if (root := _read_ome_root(metadata_path)) is None:
            raise DataError(f"{metadata_path.name}, which should hold its OME metadata, has none")
    if metadata_path == path and not is_companion_file(path) and _is_single_file(root):
        # The file may have been renamed, and its old name may now be another file's.
        for tiff_data in root.iterfind(".//{*}TiffData"):
            tiff_data[:] = []
        return FileSet((path,), root)
    names = _resolve_file_references(root, metadata_path)
    paths = [_resolve_file_name(metadata_path.parent, name) for name in names]
    if not paths:
        raise DataError("its OME metadata lists no TIFF file")
    if path != metadata_path and path not in paths:
        raise DataError(f"is not among the files that {metadata_path.name} lists: restore its original name")
    # tifffile takes the root's UUID to be that of the file that it opens, which is the first.
    root.set("UUID", root.findtext(".//{*}TiffData/{*}UUID", ""))
    return FileSet(tuple(dict.fromkeys([*paths, metadata_path])), root)


def _get_file_reference(tiff_data: ElementTree.Element) -> tuple[str, str]:
    """Return the UUID and FileName of a TiffData element. Each is empty if it is absent."""
    element = tiff_data.find("{*}UUID")
    return ("", "") if element is None else (_normalise_uuid(element.text), element.get("FileName", ""))


def _normalise_uuid(text: str | None) -> str:
    return (text or "").strip().lower()


def _is_single_file(root: ElementTree.Element) -> bool:
    """Return True if all TiffData elements refer to one file. One without a UUID means this file."""
    references = {_get_file_reference(element) for element in root.iterfind(".//{*}TiffData")}
    own_uuid = _normalise_uuid(root.get("UUID"))
    names = {name for _, name in references if name}
    if len(names) > 1:
        return False
    if all(name for _, name in references):
        return True
    return len({uuid or name or own_uuid for uuid, name in references}) == 1


def _resolve_file_references(root: ElementTree.Element, metadata_path: Path) -> list[str]:
    """Give each TiffData element a FileName, and a UUID that is unique to it. Return the names in order.

    tifffile identifies a file by its UUID and opens it by its FileName, but OME requires neither.
    """
    own_uuid = _normalise_uuid(root.get("UUID"))
    elements = root.findall(".//{*}TiffData")
    references = [_get_file_reference(element) for element in elements]
    names_by_uuid = {"": metadata_path.name, own_uuid: metadata_path.name}
    names_by_uuid = {uuid: name for uuid, name in references if name} | names_by_uuid
    if any(uuid not in names_by_uuid for uuid, _ in references):
        names_by_uuid = _find_uuids(metadata_path.parent) | names_by_uuid
    uuids_by_name: dict[str, str] = {}
    used_uuids = {""}
    for element, (uuid, name) in zip(elements, references, strict=True):
        if not (name := name or names_by_uuid.get(uuid, "")):
            raise MissingFileError(f"part of its dataset is missing: the file with the UUID {uuid}")
        if is_companion_file(Path(name)):
            raise DataError("its OME metadata does not name the file of every plane")
        if name not in uuids_by_name:
            uuids_by_name[name] = f"file:{len(uuids_by_name)}" if uuid in used_uuids else uuid
            used_uuids.add(uuid)
        element[:] = []
        tag = element.tag.removesuffix("TiffData") + "UUID"
        ElementTree.SubElement(element, tag, FileName=name).text = uuids_by_name[name]
    return list(uuids_by_name)


def _find_uuids(directory: Path) -> dict[str, str]:
    """Return the name of each OME-TIFF file in `directory`, by its UUID."""
    names = {}
    for path in sorted(directory.iterdir()):
        if path.suffix.lower() in TIFF_SUFFIXES:
            with contextlib.suppress(DataError, OSError):  # an unrelated file may be unreadable
                if (root := _read_ome_root(path)) is not None:
                    names[_normalise_uuid(root.get("UUID"))] = path.name
    return names


def _resolve_file_name(directory: Path, name: str) -> Path:
    if not name or Path(name).is_absolute() or ".." in Path(name).parts:
        raise DataError(f"its OME metadata names a file outside its directory: {name!r}")
    if not (path := directory / name).is_file():
        raise MissingFileError(f"part of its dataset is missing: {name}")
    return path


def _read_ome_root(path: Path) -> ElementTree.Element | None:
    if is_companion_file(path):
        limits.check_limit(path.stat().st_size, limits.MAX_METADATA_BYTES, "bytes of metadata")
        texts = [read_regular_file(path)]
    else:
        with IfdReader(path) as ifds:
            texts = ifds.read_texts(tag_codes.DESCRIPTION)
    for text in texts:
        if _OME_END_TAG.search(text[-256:]):
            if b"<!ENTITY" in text:
                raise DataError("its OME metadata declares XML entities, which OME does not use")
            try:
                return ElementTree.fromstring(decode_text(text).strip())
            except ElementTree.ParseError as error:
                raise DataError(f"its OME metadata is corrupt: {error}") from error
    return None


def _find_micromanager_paths(path: Path) -> tuple[Path, ...]:
    """Return the files that share the prefix of `path`: without OME-XML, nothing else links them."""
    prefix = re.match(r".*(NDTiffStack|_MMStack)", path.name)
    if not prefix:
        return (path,)
    with IfdReader(path) as ifds:
        is_mmstack = prefix[1] == "_MMStack" and ifds.read_texts(tag_codes.MICROMANAGER_METADATA)
    if (index_path := path.parent / "NDTiff.index").exists():
        open_regular_file(index_path).close()  # tifffile opens it unchecked
    elif not is_mmstack:
        return (path,)
    paths = [
        entry
        for entry in path.parent.iterdir()
        if entry.name.startswith(prefix[0]) and entry.suffix == ".tif"
    ]
    return tuple(sorted(paths, key=get_natural_sort_key)) or (path,)
