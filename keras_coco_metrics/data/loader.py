"""Making one image's sample, from the latest stage that the cache holds."""

from dataclasses import dataclass, replace

from keras_coco_metrics.data import images, samples
from keras_coco_metrics.data.cache import Arrays, Cache, Stamp, make_key
from keras_coco_metrics.data.image_set import ImageSet
from keras_coco_metrics.data.transforms import Step

ENTRY_VERSION = 3  # raise it whenever the same inputs would give an entry other contents


@dataclass(frozen=True)
class Loader:
    """Stage 0 is the decoded image, and stage n the sample after n cached steps.

    Stage 0 is stored without annotations, so editing them or selecting classes fetches nothing again.
    The key of each later stage covers the annotations and every step so far.
    """

    image_set: ImageSet
    cache: Cache
    decoded_size: images.Size
    cached_steps: tuple[Step, ...] = ()
    fresh_steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> "Loader":
        if step.fingerprint is None:
            return replace(self, fresh_steps=(*self.fresh_steps, step))
        if self.fresh_steps:
            raise ValueError("`transform` and `resize` are cached, so they must come before `augment`.")
        return replace(self, cached_steps=(*self.cached_steps, step))

    def load(self, row: int) -> Arrays:
        annotations = self._annotations(row)
        keys, stamp = self._keys(row, annotations), self.image_set.origins[row].stamp()
        stage, sample = self._latest_stage(row, keys, stamp)
        if stage == 0:
            sample = samples.annotate(sample, annotations, self.decoded_size, self.image_set)
        for step, key in zip(self.cached_steps[stage:], keys[stage + 1 :], strict=True):
            sample = step.apply(sample)
            self.cache.put(key, stamp, sample)
        for step in self.fresh_steps:
            sample = step.apply(sample)
        return sample

    def load_if_ready(self, row: int) -> Arrays | None:
        """The sample, if the cache holds its last stage and no slow work is left to do."""
        if self.fresh_steps or self.image_set.origins[row].is_slow_to_stamp:
            return None
        annotations = self._annotations(row)
        stored = self.cache.get(self._keys(row, annotations)[-1], self.image_set.origins[row].stamp())
        if stored is None or self.cached_steps:
            return stored
        return samples.annotate(stored, annotations, self.decoded_size, self.image_set)

    def is_cached(self, row: int) -> bool:
        """Whether `load` would leave the origin alone."""
        stamp = self.image_set.origins[row].stamp()
        return any(self.cache.holds(key, stamp) for key in self._keys(row, self._annotations(row)))

    def original_size(self, row: int) -> images.Size:
        if all(size := self._annotated_size(row)):
            return size
        first_key, stamp = self._keys(row, self._annotations(row))[:1], self.image_set.origins[row].stamp()
        height, width = self._latest_stage(row, first_key, stamp)[1]["original_size"].tolist()
        return height, width

    def describe(self, row: int) -> str:
        return f"image {self.image_set.truth.images.ids[row]!r} ({self.image_set.origins[row].address})"

    def _latest_stage(self, row: int, keys: list[str], stamp: Stamp) -> tuple[int, Arrays]:
        for stage in reversed(range(len(keys))):
            if (stored := self.cache.get(keys[stage], stamp)) is not None:
                return stage, stored
        encoded, size = self.image_set.origins[row].read(), self._annotated_size(row)
        decoded = images.decode(encoded, size, self.decoded_size, self.image_set.apply_exif, self.describe(row))
        self.cache.put(keys[0], stamp, decoded)
        return 0, decoded

    def _keys(self, row: int, annotations: Arrays) -> list[str]:
        address = self.image_set.origins[row].address
        keys = [
            make_key(ENTRY_VERSION, address, self._annotated_size(row), self.decoded_size, self.image_set.apply_exif)
        ]
        for step in self.cached_steps:
            keys.append(make_key(keys[-1], annotations, step.fingerprint))
        return keys

    def _annotations(self, row: int) -> Arrays:
        return samples.gather_annotations(self.image_set.truth.objects, self.image_set.objects_by_image[row])

    def _annotated_size(self, row: int) -> images.Size:
        height, width = self.image_set.truth.images.sizes[row].tolist()
        return height, width
