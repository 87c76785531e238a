import numpy as np
import pytest
import tensorflow as tf

from keras_coco_metrics import data
from keras_coco_metrics.data.graph_digest import fingerprint
from tests.data.scenes import bright_box, draw, one_image, read

SHADE = 1


def shaded(sample):
    return {**sample, "image": tf.zeros_like(sample["image"]) + SHADE}


def make_function(step=1.0, marked=0, subtract=False, swap=False):
    """Uses a closure, a large captured tensor, a nested `tf.function` and control flow."""
    table = tf.one_hot(marked, 1000)

    @tf.function
    def helper(x):
        return x - step if subtract else x + step

    def function(x):
        for _ in tf.range(2):
            if x > 0:
                x = helper(x)
        return (table, x) if swap else (x, table)

    return tf.function(function).get_concrete_function(tf.TensorSpec([]))


def test_fingerprints_are_equal_only_for_the_same_computation():
    assert fingerprint(make_function()) == fingerprint(make_function())
    changes = [{}, {"step": 1.0000002}, {"marked": 500}, {"marked": 501}, {"subtract": True}, {"swap": True}]
    assert len({fingerprint(make_function(**change)) for change in changes}) == len(changes)


def test_a_changed_global_gives_fresh_contents(build, tmp_path, monkeypatch):
    dataset = build(cache=tmp_path / "cache")
    earlier = dataset.transform(shaded)
    monkeypatch.setitem(globals(), "SHADE", 2)
    assert read(earlier)[0].max() == 1
    assert read(dataset.transform(shaded))[0].max() == 2


def test_a_cached_transform_runs_once_per_image(build, tmp_path, capfd, decoded):
    def noisy(sample):
        tf.print("transforming")
        return data.flip_left_right(sample)

    dataset = build(cache=tmp_path / "cache")
    read(dataset)
    first, second = read(dataset.transform(noisy)), read(dataset.transform(noisy).resize((64, 80)).transform(shaded))
    assert capfd.readouterr().err.count("transforming") == len(decoded) == 7
    np.testing.assert_array_equal(second[0], first[0] > 0)


def test_boxes_follow_the_pixels_and_areas_stay(tmp_path):
    draw(tmp_path / "a.png", 200, 120, [[8, 40, 32, 32]])
    dataset = data.from_coco(one_image("a.png", 200, 120, [8, 40, 32, 32]), tmp_path, (100, 100), 1, "xywh")
    for variant, box, scale in [
        (dataset, [4, 20, 16, 16], 0.5),
        (dataset.transform(data.flip_left_right), [40, 20, 16, 16], 0.5),
        (dataset.resize((50, 70)), [2, 10, 8, 8], 0.25),
    ]:
        images, y_true = read(variant)
        assert bright_box(images[0]) == box
        assert y_true[0, 0].tolist() == [*box, 0, 0, 1024, *variant.image_size, scale, *dataset.image_ids]


def test_augmentation_stays_random_over_a_cache(build, decoded):
    dataset = build(cache="memory")
    plain, flipped = read(dataset), read(dataset.transform(data.flip_left_right))
    images, y_true = read(dataset.augment(data.random_flip_left_right).repeat(8))

    was_flipped = (images.reshape(8, *plain[0].shape) != plain[0]).any(axis=(2, 3, 4))
    assert (was_flipped.any(axis=0) & ~was_flipped.all(axis=0)).any()
    for position, flip in enumerate(was_flipped.ravel()):
        expected_images, expected = flipped if flip else plain
        np.testing.assert_array_equal(images[position], expected_images[position % 7])
        np.testing.assert_allclose(y_true[position], expected[position % 7], rtol=2e-7)
    assert len(decoded) == 7


def test_a_transform_may_drop_objects_and_change_the_size(build):
    def keep_label_one(sample):
        kept = {name: sample[name][sample["labels"] == 1] for name in ("boxes", "labels", "is_crowd", "area")}
        return {**sample, **kept, "image": tf.pad(sample["image"], [[0, 6], [0, 0], [0, 0]])}

    (images, y_true), everything = read(build().transform(keep_label_one, image_size=(70, 80))), read(build())[1]
    assert images.shape == (7, 70, 80, 3)
    np.testing.assert_allclose(y_true[y_true[..., 4] >= 0, :7], everything[everything[..., 4] == 1, :7], rtol=2e-7)


def test_what_the_graph_does_not_decide_cannot_be_cached(build):
    variable = tf.Variable(1.0)
    for make_scale in [
        lambda: tf.random.uniform([]),
        lambda: variable + 0,
        lambda: tf.numpy_function(np.float32, [1.0], tf.float32, stateful=False),
        lambda: tf.strings.to_number(tf.io.read_file("scale.txt")),
        tf.function(lambda: tf.cond(tf.constant(True), lambda: tf.random.normal([]), lambda: 1.0)),
    ]:
        with pytest.raises(ValueError, match="`augment`"):
            build().transform(lambda sample, make_scale=make_scale: {**sample, "scale": make_scale()})
    with pytest.raises(ValueError, match="must come before `augment`"):
        build().augment(shaded).transform(shaded)


def doubled(sample):
    return {name: tf.concat([value, value], 0) for name, value in sample.items() if name not in ("image", "scale")}


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda sample: sample["image"], "must return a dict with the keys"),
        (lambda sample: {**sample, "image": sample["image"] / 255}, "must return a uint8 image"),
        (lambda sample: {**sample, "boxes": sample["boxes"][:, :2]}, "`boxes` of shape"),
        (lambda sample: {**sample, "boxes": sample["boxes"][1:]}, "image .* in every field"),
        (lambda sample: {**sample, "image": tf.tile(sample["image"], [2, 2, 1])}, "does not fit `image_size`"),
        (lambda sample: {**sample, **doubled(sample)}, "set `max_objects`"),
    ],
)
def test_a_wrong_result_is_explained(build, function, message):
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
        read(build().transform(function))
