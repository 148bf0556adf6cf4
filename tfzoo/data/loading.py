"""From `DIRECTORY | ZIP | tfds:NAME | demo` to an `ImageDataset`."""

import contextlib
import itertools
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfzoo import console
from tfzoo.data import duplicates, sources
from tfzoo.data.dataset import ImageDataset
from tfzoo.data.sources import Source
from tfzoo.errors import UserError, quote_names
from tfzoo.io import directories, images, memory_budget, pairs, parallel
from tfzoo.io.bands import (
    USUAL_ORDER,
    Bands,
    ImageMetadata,
    MismatchError,
    infer_bit_depth,
    read_metadata,
)
from tfzoo.io.directories import LabelledFile
from tfzoo.io.disk_array import DiskArray
from tfzoo.io.images import ImageSource
from tfzoo.io.pixel_cache import read_pixels
from tfzoo.io.result_cache import ResultCache

MAX_PHOTOS = 500_000
_MAX_BATCH_SIZE = 16


def load(
    source: Source | Sequence[Source],
    sizes: int | Iterable[int],
    grouping: str = "auto",
    classes: str | Sequence[str] = (),
    bands: Bands | None = None,
) -> ImageDataset:
    """Decodes every photo once, at each size, and links those that must stay together.

    `grouping` is "auto" (duplicates, and the data's own `groups.csv`), the path of another such
    table, or "none" for every photo by itself. `classes` holds patterns such as "tomato*" and
    "!*virus". `bands` is for NIR: see `survey`. Unreadable files are named and left out.
    """
    sizes = _as_set(sizes)
    with sources.open_listing(_as_list(source), grouping, _as_list(classes)) as listing:
        decoded = decode(listing.files(), listing.count, sizes, bands)
    index_of = {name: index for index, name in enumerate(decoded.names)}
    known = [(index_of[name], group) for name, group in listing.groups if name in index_of]
    return _link_photos(decoded, grouping, known)


def survey(
    source: Source | Sequence[Source],
    classes: str | Sequence[str] = (),
    band_order: str = USUAL_ORDER,
) -> tuple[Bands, int]:
    """How to read a data set that may have NIR or 16 bits, and its photos' usual longer side."""
    partners = pairs.Partners()

    def inspect_file(file: LabelledFile) -> list[ImageMetadata]:
        partner = _find_partner(file, partners)
        of_partner = [replace(read_metadata(partner), has_nir=True)] if partner else []
        return [read_metadata(file.source), *of_partner]

    with sources.open_listing(_as_list(source), "none", _as_list(classes)) as listing:
        _check_count(listing.count)
        seen = [
            each for both in parallel.map_in_threads(inspect_file, listing.files()) for each in both
        ]
    bands = Bands(any(each.has_nir for each in seen), band_order, infer_bit_depth(seen))
    return bands, int(np.median([each.side for each in seen]))


def load_unlabelled(
    source: Source | Sequence[Source],
    sizes: int | Iterable[int],
    bands: Bands | None = None,
    max_count: int | None = None,
    labelled: Sequence[LabelledFile] = (),
) -> ImageDataset:
    """Every photo at any depth of a directory or zip, as one nameless class, with copies linked.

    They come in the order of their content, so that nothing depends on directory names.

    Args:
        source: A directory, a zip or one photo, or several of these.
        sizes: The sides at which the pixels are stored.
        bands: How to read NIR.
        max_count: Of more photos, only a sample of this many is decoded.
        labelled: Further photos, which keep their classes and groups.
    """
    paths, files = [Path(each).expanduser() for each in _as_list(source)], []
    with contextlib.ExitStack() as stack:
        for path in paths:
            if path.is_file() and images.get_format(path):
                files.append(LabelledFile(path, directories.clean_name(str(path)), ""))
                continue
            directory = stack.enter_context(directories.open_as_directory(path))
            prefix = path if len(paths) > 1 else Path()
            if not (found := list(directories.iterate_images(directory))):
                raise UserError(f"{path} holds no photos.")
            for file in found:
                name = directories.clean_name((prefix / file.relative_to(directory)).as_posix())
                files.append(LabelledFile(file, name, ""))
        if max_count and len(files) > max_count:
            console.log_message(f"Using a sample of {max_count:,} of the {len(files):,} photos.")
            files = random.Random(0).sample(files, max_count)
        decoded = decode([*files, *labelled], len(files) + len(labelled), _as_set(sizes), bands)
    decoded = decoded.take(np.argsort(decoded.digests, kind="stable"))
    group_by_name = {file.name: file.group for file in labelled if file.group}
    known = [(n, group_by_name[x]) for n, x in enumerate(decoded.names) if x in group_by_name]
    return _link_photos(decoded, "auto", known)


def from_images(
    images: Sequence[ImageSource],
    labels: Sequence[str],
    sizes: int | Iterable[int],
    names: Sequence[str] | None = None,
    groups: Sequence[object] | None = None,
) -> ImageDataset:
    """Returns a data set of `images` in the given order, with copies linked.

    Args:
        images: Paths, file contents, PIL images or arrays, as `io.images.read_image` takes them.
        labels: The class name of each image.
        sizes: The sides at which the pixels are stored.
        names: The name of each image. Defaults to its path, or to `image_INDEX`.
        groups: A value for each image that is equal for photos of one leaf or site. None or ""
            leaves an image without a group.

    Raises:
        UserError: The lengths differ, or an image is unreadable. None is left out.
    """
    if not len(images):
        raise UserError("`images` is empty.")
    for parameter, values in {"labels": labels, "names": names, "groups": groups}.items():
        if values is not None and len(values) != len(images):
            raise UserError(f"`{parameter}` has {len(values)} entries for {len(images)} images.")
    files, given_names = [], [] if names is None else list(names)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        name = str(image) if isinstance(image, str | Path) else f"image_{index}"
        name = directories.clean_name(name if names is None else str(given_names[index]))
        source: Any = Path(image).expanduser() if isinstance(image, str | Path) else image
        files.append(LabelledFile(source, name, str(label)))
    decoded = decode(files, len(files), _as_set(sizes), skip_unreadable=False)
    indexed_groups = [] if groups is None else enumerate(groups)
    known = [
        (index, directories.normalize_name(str(group)))
        for index, group in indexed_groups
        if group not in (None, "")
    ]
    return _link_photos(decoded, "auto", known)


def decode(
    files: Iterable[LabelledFile],
    count: int,
    sizes: set[int],
    bands: Bands | None = None,
    skip_unreadable: bool = True,
) -> ImageDataset:
    """Reads `count` files into a set in which each photo is its own group."""
    _check_count(count)
    channels, partners = bands.channels if bands else 3, pairs.Partners()
    sizes = {*sizes, duplicates.THUMBNAIL_SIZE}
    store = {size: DiskArray((count, size, size, channels)) for size in sizes}

    def read_batch(
        batch: Sequence[tuple[int, LabelledFile]],
    ) -> list[tuple[LabelledFile, str, str]]:
        """Returns each file without its content, its digest, and the reason if it is unreadable."""
        blocks = {size: np.zeros((len(batch), size, size, channels), np.uint8) for size in sizes}
        results = []
        for index, (_, file) in enumerate(batch):
            partner = _find_partner(file, partners) if bands else None
            try:
                digest, pixels = read_pixels(file.source, partner, sizes, bands, cache)
                problem = ""
            except MismatchError as error:
                raise UserError(f"{file.name} {error}.") from None
            except images.ImageError as error:
                if not skip_unreadable:
                    raise UserError(f"{file.name} cannot be read: {error}.") from None
                digest, pixels, problem = "", {}, str(error)
            for size, values in pixels.items():
                blocks[size][index] = values
            described = file if isinstance(file.source, Path) else replace(file, source=b"")
            results.append((described, digest, problem))
        for size, block in blocks.items():
            store[size].write_rows(batch[0][0], block)
        return results

    # A thread's task is several files, because handing one over costs as much as a cache hit.
    batch_size = min(count // (16 * parallel.WORKER_COUNT) + 1, _MAX_BATCH_SIZE)
    batches = itertools.batched(enumerate(files), batch_size, strict=False)
    kept, rows, digests, unreadable, classes = [], [], [], {}, set()
    with (
        ResultCache() as cache,
        memory_budget.allow_bulk_reading(),
        console.progress("Reading photos", count) as advance,
    ):
        results = parallel.map_in_threads(read_batch, batches)
        for row, (file, digest, problem) in enumerate(itertools.chain.from_iterable(results)):
            classes.add(file.label)
            if problem:
                unreadable[file.name] = problem
            else:
                kept.append(file)
                rows.append(row)
                digests.append(digest)
            advance(1)
    for name, problem in unreadable.items():
        console.log_message(f"Left out {name}: {problem}")
    if not kept:
        raise UserError("None of the photos could be read.")
    found, labels = np.unique([file.label for file in kept], return_inverse=True)
    return ImageDataset(
        classes=tuple(found.tolist()),
        names=np.array([file.name for file in kept], dtype=object),
        paths=np.array([str(file.source or "") for file in kept], dtype=object),
        labels=labels,
        groups=np.arange(len(kept)),
        parts=np.array([file.part for file in kept], dtype=object),
        digests=np.array(digests, dtype=object),
        rows=np.array(rows),
        store=store,
        notes={"unreadable": unreadable, "unreadable_classes": sorted(classes - set(found))},
    )


def _as_list(one_or_several: Any) -> list[Any]:
    return [one_or_several] if isinstance(one_or_several, str | Path) else list(one_or_several)


def _check_count(count: int) -> None:
    if count > MAX_PHOTOS:
        raise UserError(f"{count:,} photos is past the limit of {MAX_PHOTOS:,}. Use a sample.")


def _find_partner(file: LabelledFile, partners: pairs.Partners) -> Path | None:
    try:
        return partners.of(file.source) if isinstance(file.source, Path) else None
    except images.ImageError as error:
        raise UserError(f"{file.name} {error}.") from None


def _as_set(sizes: int | Iterable[int]) -> set[int]:
    return {sizes} if isinstance(sizes, int) else set(sizes)


def _link_photos(
    decoded: ImageDataset, grouping: str, known: Sequence[tuple[int, str]]
) -> ImageDataset:
    """Gives one group number to the photos of each named group, and to copies of one photo."""
    members, group_names = defaultdict(list), np.full(len(decoded), "", object)
    for index, group in known:
        members[group].append(index)
        group_names[index] = group
    copies = duplicates.find_duplicate_pairs(decoded.pixels(duplicates.THUMBNAIL_SIZE))
    labels = np.array(decoded.classes)[decoded.labels]  # "" for an unlabelled photo.
    conflicts = [
        decoded.names[[a, b]].tolist()
        for a, b in copies
        if labels[a] != labels[b] and labels[a] and labels[b]
    ]
    for pair in conflicts:
        console.log_message(f"The same photo is under two labels: {quote_names(pair)}.")
    notes: dict[str, Any] = {
        **decoded.notes,
        "photos": len(decoded),
        "duplicates": len({later for _, later in copies}),
        "under_two_labels": conflicts,
        "share_with_known_group": len(set().union(*members.values())) / len(decoded),
    }
    if grouping == "none":
        return replace(decoded, group_names=group_names, notes=notes)

    def compute_groups() -> np.ndarray:
        related = duplicates.find_related_pairs(decoded.pixels(duplicates.THUMBNAIL_SIZE))
        return duplicates.assign_groups(len(decoded), [*related, *members.values()])

    return decoded.defer_groups(compute_groups, group_names=group_names, notes=notes)
