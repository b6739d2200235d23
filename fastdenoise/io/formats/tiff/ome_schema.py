"""Upgrading OME-XML of older versions, and with the errors that instruments make, to the 2016-06 schema."""

import copy
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_OME_NAMESPACE_PATTERN = re.compile(r"http://www\.openmicroscopy\.org/Schemas/(OME|SA|SPW|ROI|BinaryFile)/")
_XSI_PREFIX = "{http://www.w3.org/2001/XMLSchema-instance}"
_POSITIVE_ATTRIBUTES = (
    "PhysicalSizeX",
    "PhysicalSizeY",
    "PhysicalSizeZ",
    "EmissionWavelength",
    "ExcitationWavelength",
)
_SHAPES = {"Rectangle", "Mask", "Point", "Ellipse", "Line", "Polyline", "Polygon", "Label"}
_LIGHT_SOURCES = {"Laser", "Arc", "Filament", "LightEmittingDiode", "GenericExcitationSource"}
_REMOVED_ATTRIBUTES = {"Experimenter": ("DisplayName",), **dict.fromkeys(_SHAPES, ("Visible", "LineCap"))}
# The prefix of the ID that an element has or refers to, where that is not its tag name.
_ID_PREFIXES = {
    **dict.fromkeys(_SHAPES, "Shape"),
    **dict.fromkeys([*_LIGHT_SOURCES, "Pump"], "LightSource"),
    **dict.fromkeys(["ExcitationFilter", "EmissionFilter"], "Filter"),
    "Leader": "Experimenter",
}
_CHILD_ORDER = {
    "OME": "Rights Project Dataset Folder Experiment Plate Screen Experimenter ExperimenterGroup Instrument "
    "Image StructuredAnnotations ROI",
    "Image": "AcquisitionDate ExperimenterRef Description ExperimentRef ExperimenterGroupRef InstrumentRef "
    "ObjectiveSettings ImagingEnvironment StageLabel Pixels ROIRef MicrobeamManipulationRef AnnotationRef",
    "Pixels": "Channel BinData TiffData MetadataOnly Plane",
    "ROI": "Union AnnotationRef Description",
}


def upgrade_schema(original: Element) -> Element:
    """Return a valid copy of the root element `original`, with tag names that have no namespace prefix."""
    root = copy.deepcopy(original)
    _declare_namespaces(root, None)
    root.attrib = {name: value for name, value in root.items() if name in ("xmlns", "Creator")}
    root.set(f"{_XSI_PREFIX}schemaLocation", f"{NAMESPACE} {NAMESPACE}/ome.xsd")
    _repair_children(root, {})
    return root


def serialise_xml(root: Element) -> bytes:
    """Return `root`, from `upgrade_schema`, as 7-bit XML with its children in the schema's order."""
    for parent in (root, *root.iterfind("Image"), *root.iterfind("Image/Pixels"), *root.iterfind("ROI")):
        ranks = {name: rank for rank, name in enumerate(_CHILD_ORDER[parent.tag].split())}
        ranked = [(ranks.get(child.tag, len(ranks)), child) for child in parent]
        parent[:] = [child for _, child in sorted(ranked, key=lambda pair: pair[0])]
    text = ElementTree.tostring(root, encoding="unicode")
    # XML cannot represent these characters, even escaped.
    text = re.sub("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text).replace(
        "\r", "&#13;"
    )
    return b'<?xml version="1.0" encoding="UTF-8"?>' + text.encode("ascii", "xmlcharrefreplace")


def _declare_namespaces(element: Element, inherited: str | None) -> None:
    """Declare each change of namespace as a default namespace, since readers match unprefixed tags."""
    namespace, _, element.tag = element.tag.removeprefix("{").rpartition("}")
    if _OME_NAMESPACE_PATTERN.match(namespace) or inherited is None or not namespace:
        namespace = NAMESPACE
    if namespace != inherited:
        element.set("xmlns", namespace)
    for child in element:
        _declare_namespaces(child, namespace)


def _repair_children(parent: Element, new_ids: dict[tuple[str, str], str]) -> None:
    for element in list(parent):
        if element.tag == "Value":  # an annotation's own content
            continue
        if element.tag in ("Shape", "LightSource"):  # wrapper elements in older schemas
            for inner in [child for child in element if child.tag in _SHAPES | _LIGHT_SOURCES]:
                element.remove(inner)
                element.extend(inner)
                element.tag, element.attrib = inner.tag, element.attrib | inner.attrib
        if element.tag == "AcquiredDate":
            element.tag = "AcquisitionDate"
        if element.tag == "AcquisitionDate":
            element.text = (element.text or "").strip().replace(" ", "T", 1)
            if not element.text:
                parent.remove(element)
        for name, value in list(element.items()):
            is_unset = name in _POSITIVE_ATTRIBUTES and not re.match(r"[0.]*[1-9]", value)
            if is_unset or name in _REMOVED_ATTRIBUTES.get(element.tag, ()):
                del element.attrib[name]
        if (old_id := element.get("ID")) is not None:
            prefix = re.sub("(Ref|Settings)$", "", element.tag)
            prefix = "Annotation" if prefix.endswith("Annotation") else _ID_PREFIXES.get(prefix, prefix)
            if not re.fullmatch(rf"(urn:lsid:\S+:)?{prefix}:\S+", old_id):
                element.set("ID", new_ids.setdefault((prefix, old_id), f"{prefix}:renamed:{len(new_ids)}"))
        _repair_children(element, new_ids)
