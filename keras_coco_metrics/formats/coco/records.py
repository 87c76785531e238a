"""The records of COCO files, with the fields that are read. Other keys are skipped without being parsed."""

from typing import Any, Generic, TypeVar

from msgspec import Raw, Struct

from keras_coco_metrics.formats.ids import Id

Flag = bool | float | None


class Rle(Struct, gc=False):
    size: tuple[int, int] = (0, 0)  # height, width
    counts: Any = None  # compressed text or bytes, or a list of run lengths


class Record(Struct, gc=False):
    """What annotations and results have in common."""

    image_id: Id
    category_id: int
    bbox: list[float] | None = None


class Result(Record, gc=False):
    score: float | None = None


class ShapedResult(Result, gc=False):
    segmentation: Rle | list[Any] | None = None
    keypoints: list[float] | None = None


class Annotation(Record, gc=False):
    id: Id | None = None
    area: float | None = None
    iscrowd: Flag = None
    ignore: Flag = None


class ShapedAnnotation(Annotation, gc=False):
    segmentation: Rle | list[Any] | None = None
    keypoints: list[float] | None = None
    num_keypoints: int | None = None


class Image(Struct, gc=False):
    id: Id
    height: float | None = None
    width: float | None = None
    file_name: str | int | None = None
    coco_url: str | None = None
    neg_category_ids: Any = None  # only LVIS has these two
    not_exhaustive_category_ids: Any = None


class Category(Struct, gc=False):
    id: int
    name: Id | None = None
    keypoints: Any = None


class ResultsDocument(Struct):
    annotations: Raw


AnnotationType = TypeVar("AnnotationType")


class Document(Struct, Generic[AnnotationType]):
    images: list[Image]
    categories: list[Category]
    annotations: list[AnnotationType] | None = None
