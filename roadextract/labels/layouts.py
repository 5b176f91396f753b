"""Pairs the images of a data set with their labels.

One rule covers all directory layouts: an image and its label file have the same relative path once the
extension and the role words, such as `images` and `mask`, are removed. A COCO file names its images itself.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from roadextract.errors import RoadExtractError
from roadextract.io.raster import RASTER_SUFFIXES
from roadextract.labels.annotations import Annotation, Classes, read_annotations, read_label_map

VECTOR_SUFFIXES = {".geojson", ".json", ".gpkg", ".shp", ".fgb"}
HEIF = {".heic", ".heif"}
SPLITS = ("train", "valid", "test")
_SPLIT_ALIASES = {"training": "train", "val": "valid", "validation": "valid", "testing": "test"}
_IMAGE_WORDS = "images?|imagery|img_dir|imgs?|sat|rgb-pansharpen|ps-rgb|rgb|jpegimages|leftimg8bit"
_LABEL_WORDS = (
    "masks?|labels?|labelids|maps?|gt|gtfine|ground_?truth|ann_dir|anns?|annot|annotations?"
    "|segs?|segmentations?|targets?|segmentationclass|geojson_roads|geojson|spacenetroads"
)
# CamVid writes `trainannot` without a separator.
_ROLE_WORD = re.compile(rf"[-_. ]?(?:(?<![a-z])|(?=annot$))(?:({_LABEL_WORDS})|({_IMAGE_WORDS}))(?![a-z])")


@dataclass(frozen=True)
class Sample:
    """An image and the file of its labels."""

    image: Path
    labels: Path
    annotation: Annotation | None = field(default=None, compare=False)
    classes: Classes = field(default_factory=dict, compare=False)
    """The class names of the whole data set, if it declares any."""

    @property
    def vector(self) -> bool:
        return self.labels.suffix.lower() in VECTOR_SUFFIXES


class _File(NamedTuple):
    path: Path
    key: tuple[str, ...]
    """The components of the relative path without role words. An image shares it with its label file."""
    splits: tuple[str, ...]
    series: tuple[object, ...]
    """Files with the same depth, role words and data model have the same role in the data set."""
    label_rank: tuple[bool, bool, int]
    """Is in a label directory; is a vector file; the number of label words in the file name."""


def find_samples(root: str | Path, split: str, *, or_all: bool = True) -> list[Sample]:
    """Return the samples of one split. With `or_all`, a directory without splits gives all its samples."""
    root, requested = Path(root), _normalise_directory(split)
    files, candidates = _scan_dataset(root)
    if not candidates:
        raise RoadExtractError(
            f"{root} holds no labelled imagery. Put images in images/ and masks with the same names in "
            "masks/, add COCO or LabelMe annotations, or give scenes and a vector layer with --labels."
        )
    if any(requested in splits for _, splits in candidates):
        files = [file for file in files if requested in file.splits]
        candidates = [candidate for candidate in candidates if requested in candidate[1]]
    elif _normalise_directory(root.resolve().name) != requested:
        if present := _list_splits(candidates):
            raise RoadExtractError(f"{root} has no labelled split '{split}'. It has: {', '.join(present)}.")
        if not or_all:
            raise RoadExtractError(f"{root} has no splits. To score all of it, leave out --split.")
    samples = sorted((sample for sample, _ in candidates), key=lambda sample: sample.image)
    _check_pairs(samples, files)
    return samples


def find_images(directory: str | Path) -> list[Path]:
    """Return the images in an unlabelled directory."""
    if not (Path(directory).is_dir() and (images := list_visible_files(Path(directory), RASTER_SUFFIXES))):
        raise RoadExtractError(f"{directory} is not a directory of images.")
    return images


def list_dataset_splits(root: Path) -> list[str]:
    return _list_splits(_scan_dataset(root)[1])


def list_visible_files(directory: Path, suffixes: set[str]) -> list[Path]:
    """Return the files with these `suffixes`, excluding hidden files such as macOS metadata."""
    return sorted(p for p in directory.iterdir() if p.suffix.lower() in suffixes and p.name[0] != ".")


_Candidate = tuple[Sample, tuple[str, ...]]


def _list_splits(candidates: list[_Candidate]) -> list[str]:
    return [split for split in SPLITS if any(split in splits for _, splits in candidates)]


def _strip_role_words(name: str) -> str:
    stripped = _ROLE_WORD.sub("", name.lower())
    return stripped if name.lower()[:1] == stripped[:1] else re.sub("^[-_. ]", "", stripped)


def _normalise_directory(name: str) -> str:
    """Remove role words, and give split names such as `val2017` their canonical spelling."""
    name = _strip_role_words(name)
    split = _SPLIT_ALIASES.get(without_year := re.sub(r"20\d\d$", "", name), without_year)
    return split if split in SPLITS else name


def _scan_dataset(root: Path) -> tuple[list[_File], list[_Candidate]]:
    """Return the files that must be paired, and the samples of all splits."""
    if not root.is_dir():
        raise RoadExtractError(f"{root} is not a directory.")
    files = list(_list_files(root, [root]))
    if not (candidates := list(_pair_by_name(files))):
        if candidates := list(_pair_by_coco(files)):
            return [], candidates
        # `root` may hold only the images, as `train` does next to `train_labels`, or `images/train`.
        root = root.resolve()
        top = root.parent if _ROLE_WORD.fullmatch(root.parent.name.lower()) else root
        name = _normalise_directory(top.name)
        siblings = [path for path in top.parent.iterdir() if _normalise_directory(path.name) == name]
        files = list(_list_files(top.parent, siblings))
        candidates = [(sample, ()) for sample, _ in _pair_by_name(files) if root in sample.image.parents]
        files = [file for file in files if root in file.path.parents]
    classes = dict(read_label_map(root / "labelmap.txt")) if (root / "labelmap.txt").is_file() else {}
    for index, (sample, splits) in enumerate(candidates):
        annotations, names = read_annotations(sample.labels)
        classes |= names
        is_named = annotations or not sample.vector
        annotation = next(iter(annotations.values()), None)
        candidates[index] = (
            replace(sample, annotation=annotation, classes=classes if is_named else {}),
            splits,
        )
    return files, candidates


def _list_files(root: Path, directories: list[Path]) -> Iterator[_File]:
    listed_splits = defaultdict(list)  # Pascal VOC and CVAT list the file names of each split.
    for listing in root.glob("ImageSets/Segmentation/[!.]*.txt"):
        for line in listing.read_text("utf-8-sig", "replace").splitlines():
            listed_splits[_strip_role_words(Path(line.strip()).name)].append(
                _normalise_directory(listing.stem)
            )
    for directory, children, _ in (entry for top in directories for entry in os.walk(top, followlinks=True)):
        children[:] = sorted(child for child in children if not child.startswith("."))
        parts = Path(directory).relative_to(root).parts
        parents = tuple(filter(None, map(_normalise_directory, parts)))
        parent_words = _ROLE_WORD.findall("/".join(parts).lower())
        in_label_directory = bool(parent_words and parent_words[-1][0])
        for path in list_visible_files(Path(directory), RASTER_SUFFIXES | HEIF | VECTOR_SUFFIXES):
            name, words = _strip_role_words(path.stem), _ROLE_WORD.findall(path.stem.lower())
            is_vector = path.suffix.lower() in VECTOR_SUFFIXES
            series = len(parts), is_vector, *parent_words, *words
            label_rank = in_label_directory, is_vector, sum(bool(label) for label, _ in words)
            yield _File(path, (*parents, name), (*parents, *listed_splits[name]), series, label_rank)


def _pair_by_name(files: list[_File]) -> Iterator[_Candidate]:
    """Pair the least label-like files of each key with the label files. Ties give several pairs."""
    groups = defaultdict(list)
    for file in files:
        groups[file.key].append(file)
    for group in groups.values():
        image_rank = min(file.label_rank for file in group)
        labels = [file for file in group if file.label_rank > image_rank]
        if labels and not any(image_rank[:2]):
            # A label directory takes precedence over files next to the image, and masks over other labels.
            labels = [file for file in labels if file.label_rank[0]] or labels
            labels = [file for file in labels if "mask" in str(file.series)] or labels
            for image in (file for file in group if file.label_rank == image_rank):
                yield from ((Sample(image.path, file.path), image.splits) for file in labels)


def _pair_by_coco(files: list[_File]) -> Iterator[_Candidate]:
    by_name = defaultdict(list)
    classes: dict[str, object] = {}
    for file in files:
        by_name[file.path.name.lower()].append(file)
    for coco in files:
        annotations, names = read_annotations(coco.path)
        classes |= names
        words = {*coco.splits, *map(_normalise_directory, re.split(r"[\W_]", coco.path.stem))}
        for name, annotation in annotations.items():
            declared = PureWindowsPath(name.lower())  # It accepts both separators.
            parents = set(map(_normalise_directory, declared.parts[:-1]))
            # Of images with one name, prefer those in the directories that the COCO file names or lies in.
            ranks = {
                file: (len(parents & {*file.splits}), len(words & {*file.splits}), -len(file.splits))
                for file in by_name[declared.name]
            }
            best = max(ranks.values(), default=None)
            matches = [file for file in ranks if ranks[file] == best]
            if len(matches) > 1:
                raise RoadExtractError(f"{coco.path} lists {name}, which matches {len(matches)} image files.")
            # A missing image is an error only in the split that is read.
            image = matches[0] if matches else coco._replace(path=coco.path.parent / name)
            yield Sample(image.path, coco.path, annotation, classes), tuple(words & {*SPLITS}) or image.splits


def _check_pairs(samples: list[Sample], files: list[_File]) -> None:
    """Reject ambiguous pairs, and unpaired files in a series that has pairs. Other series are ignored."""
    images, labels = (Counter(paths) for paths in zip(*((s.image, s.labels) for s in samples), strict=True))
    paired_series = {file.series for file in files if file.path in images or file.path in labels}
    paired_keys = {file.key for file in files if file.path in images}
    unpaired = [file.path for file in files if file.series in paired_series and file.key not in paired_keys]
    ambiguous = [
        f"{sample.image} with {sample.labels}"
        for sample in samples
        if images[sample.image] > 1 or (files and labels[sample.labels] > 1)
    ]
    for reason, names in (("No matching image or label file for", unpaired), ("Ambiguous pairs:", ambiguous)):
        if names:
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            raise RoadExtractError(
                f"{reason} {', '.join(map(str, names[:3]))}{more}. Each image needs exactly one label file."
            )
