"""Expanding the files, directories and patterns that a user names into datasets, each found once."""

import errno
import fnmatch
import functools
import glob
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fastdenoise.batch.job import REPORT_SUFFIX, DatasetPaths, JobOutcome, make_failure
from fastdenoise.exceptions import DataError
from fastdenoise.io import registry
from fastdenoise.io.guard import is_same_file
from fastdenoise.io.reader import ImageReader, MissingFileError
from fastdenoise.io.sequence_names import get_natural_sort_key

_Candidate = tuple[Path, Path]  # a file, and its subdirectory


@dataclass(frozen=True)
class InputDataset:
    """The files of one dataset, and their subdirectory relative to the directory that the user named."""

    paths: DatasetPaths
    subdirectory: Path


@dataclass
class DiscoveredInputs:
    """The result of `discover_inputs`."""

    datasets: list[InputDataset] = field(default_factory=list)
    failures: list[JobOutcome] = field(default_factory=list)
    skipped_paths: list[Path] = field(default_factory=list)  # hidden files, other formats and subdirectories
    input_paths: list[Path] = field(default_factory=list)  # every file meant as input, readable or not


def discover_inputs(
    names: Sequence[str],
    recursive: bool = False,
    output_path: Path | None = None,
    include_patterns: Sequence[str] = (),
) -> DiscoveredInputs:
    """Find the datasets that command-line arguments name. Only the header of each file is read.

    Parameters
    ----------
    names : sequence of str
        Files, directories and glob patterns.
    recursive : bool
        Whether to descend into subdirectories.
    output_path : Path, optional
        The output file or directory, whose results directories and patterns do not pick up.
    include_patterns : sequence of str
        Names with wildcards. Directories and patterns give PNG, JPEG, NPY and HDF5 files only if they match.
    """
    inputs = DiscoveredInputs()
    claimed_paths, reported_errors = set[Path](), set[tuple[Path, str]]()
    resolve_directory = functools.cache(_resolve_path)

    def canonicalise_path(path: Path) -> Path:
        return resolve_directory(path.parent) / path.name

    for path, subdirectory in _NameExpander(inputs, recursive, output_path, include_patterns).expand_names(
        names
    ):
        if canonicalise_path(path) in claimed_paths:
            continue
        paths: DatasetPaths = (path,)
        try:
            paths = registry.get_reader(path).find_paths(path)
            if canonicalise_path(paths[0]) not in claimed_paths:
                inputs.datasets.append(InputDataset(paths, subdirectory))
        except MissingFileError as error:
            if (path.parent, str(error)) not in reported_errors:
                inputs.failures.append(make_failure(path, error))
            reported_errors.add((path.parent, str(error)))
        except (DataError, OSError) as error:
            inputs.failures.append(make_failure(path, error))
        claimed_paths.update(map(canonicalise_path, (path, *paths)))
        inputs.input_paths += paths
    skipped_paths = dict.fromkeys(inputs.skipped_paths)
    inputs.skipped_paths = [path for path in skipped_paths if canonicalise_path(path) not in claimed_paths]
    return inputs


def expand_home(name: str) -> str:
    """Expand a leading ~ in `name` on Windows, whose shells leave that to the program."""
    is_literal = sys.platform != "win32" or os.path.lexists(name)
    return name if is_literal else os.path.expanduser(name)  # noqa: PTH111 (a trailing separator matters)


def sort_sequence(datasets: list[InputDataset]) -> list[InputDataset]:
    """Return `datasets` in the natural order of their first files."""
    return sorted(datasets, key=lambda dataset: get_natural_sort_key(dataset.paths[0]))


def is_plain_directory(path: Path) -> bool:
    """Return True if `path` is a directory that is not itself a dataset."""
    return path.is_dir() and not registry.is_directory_store(path)


def _resolve_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


class _NameExpander:
    """Yields candidate files, and records failures and skipped paths in `inputs`."""

    def __init__(
        self,
        inputs: DiscoveredInputs,
        recursive: bool,
        output_path: Path | None,
        include_patterns: Sequence[str],
    ) -> None:
        self._include_patterns = [pattern.lower() for pattern in include_patterns]
        self._inputs, self._recursive, self._output_path = inputs, recursive, output_path
        self._output_directory = output_path if output_path and is_plain_directory(output_path) else None

    def expand_names(self, names: Sequence[str]) -> Iterator[_Candidate]:
        for argument in names:
            name = expand_home(argument)
            # A name that exists is never a pattern, whatever brackets it has.
            is_pattern = not os.path.lexists(name)
            matches = glob.glob(name, recursive=True) if is_pattern else [name]  # noqa: PTH207
            if not matches:
                error = OSError(errno.ENOENT, "no such file or directory")
                self._inputs.failures.append(make_failure(Path(name), error))
            paths = sorted(map(Path, matches), key=get_natural_sort_key)
            if is_pattern and self._output_directory:
                paths = _exclude_results(paths, self._output_directory)
            for path in paths:
                if is_plain_directory(path):
                    yield from self._walk_directory(path, Path())
                elif not is_pattern or self._accept_file(path, registry.find_reader(Path(name))):
                    yield path, Path()

    def _walk_directory(self, directory: Path, subdirectory: Path) -> Iterator[_Candidate]:
        try:
            entries = sorted(directory.iterdir(), key=lambda entry: get_natural_sort_key(Path(entry.name)))
        except OSError as error:
            self._inputs.failures.append(make_failure(directory, error))
            return
        for entry in entries:
            if entry.name.startswith("."):
                self._inputs.skipped_paths.append(entry)
            elif not is_plain_directory(entry):
                if self._accept_file(entry):
                    yield entry, subdirectory
            elif self._output_directory and is_same_file(entry, self._output_directory):
                continue
            elif self._recursive and not entry.is_symlink():  # a link may form a cycle
                yield from self._walk_directory(entry, subdirectory / entry.name)
            else:
                self._inputs.skipped_paths.append(entry)

    def _accept_file(self, path: Path, named_reader: ImageReader | None = None) -> bool:
        """Return True if `path` is an input. `named_reader` is that of the suffix of its glob pattern."""
        output_path = self._output_path
        is_output = (
            output_path
            and path.name == output_path.name
            and _resolve_path(path) == _resolve_path(output_path)
        )
        if is_output and registry.has_run_record(path):
            return False
        reader, name = registry.find_reader(path), path.name.lower()
        is_included = reader is named_reader or any(
            fnmatch.fnmatchcase(name, pattern) for pattern in self._include_patterns
        )
        if reader is None or (reader.needs_include and not is_included) or name.endswith(REPORT_SUFFIX):
            self._inputs.skipped_paths.append(path)
            return False
        return True


def _exclude_results(matches: list[Path], output_directory: Path) -> list[Path]:
    """Remove results, so that a pattern that covers the output directory finds the same inputs in a rerun."""
    real_directory = _resolve_path(output_directory)
    parents = {path.parent for path in matches}
    output_parents = {parent for parent in parents if _resolve_path(parent).is_relative_to(real_directory)}
    if output_parents == parents:  # the inputs are below it too, and may be results of an earlier step
        top_parents = {parent for parent in parents if is_same_file(parent, output_directory)}
        return [
            path for path in matches if path.parent not in top_parents or not registry.has_run_record(path)
        ] or matches

    def is_output(path: Path) -> bool:
        if is_plain_directory(path):
            return path.parent in output_parents or is_same_file(path, output_directory)
        return path.parent in output_parents and registry.has_run_record(path)

    return [path for path in matches if not is_output(path)]
