"""The callback on a real KerasHub RetinaNet, small and with random weights."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from keras_coco_metrics.cli import models
from tests.metrics.helpers import figures_in, run_recipe
from tests.reference import Scene, assert_figures, pycocotools_scores

try:
    import keras_hub
except Exception as error:  # with a Keras that it does not support, the failure need not be an ImportError
    pytest.skip(f"keras_hub cannot be imported with Keras {keras.__version__}: {error!r}", allow_module_level=True)

CLASSES, SIDE = 10, 64
IMAGES = np.random.default_rng(0).uniform(0, 255, [4, SIDE, SIDE, 3]).astype(np.float32)


@pytest.fixture(scope="module")
def detector():
    keras.utils.set_random_seed(0)
    encoder = keras_hub.models.ResNetBackbone([64], [3], [64, 8, 8], [1, 1, 1], [1, 2, 2], "basic_block")
    converter = keras_hub.layers.RetinaNetImageConverter(
        image_size=(SIDE, SIDE), scale=1 / 255, bounding_box_format="yxyx"
    )
    model = keras_hub.models.RetinaNetObjectDetector(
        keras_hub.models.RetinaNetBackbone(encoder, min_level=3, max_level=4, use_p5=False),
        CLASSES,
        pre_logits_num_conv_layers=1,
        preprocessor=keras_hub.models.RetinaNetObjectDetectorPreprocessor(converter),
    )
    # Boxes near their anchors, and scores around 0.2.
    for head, bias_value in ((model.box_head, 0), (model.classification_head, -1.5)):
        kernel, bias = head.weights[-2:]
        kernel.assign(kernel * 0.1)
        bias.assign(bias * 0 + bias_value)
    model.compile(optimizer=keras.optimizers.SGD(0.0))
    return model


def predict(detector, cut):
    usual, detector.prediction_decoder.confidence_threshold = detector.prediction_decoder.confidence_threshold, cut
    detector.make_predict_function(force=True)
    predictions = detector.predict(IMAGES, batch_size=2, verbose=0)
    detector.prediction_decoder.confidence_threshold = usual
    return predictions


def records(side):
    for (image, row), label in np.ndenumerate(side["labels"]):
        top, left, bottom, right = side["boxes"][image, row].tolist()
        record = {"image_id": image, "category_id": int(label), "bbox": [left, top, right - left, bottom - top]}
        if "confidence" not in side:
            yield record | {"iscrowd": 0, "area": (right - left) * (bottom - top)}
        elif label >= 0:
            yield record | {"score": float(side["confidence"][image, row])}


def test_figures_are_those_of_predict_without_the_score_cut(detector):
    uncut = predict(detector, 0.0)
    assert 0 < uncut["confidence"].max() < detector.prediction_decoder.confidence_threshold == 0.5
    y_true = {"boxes": uncut["boxes"][:, :9:3] + 1, "labels": uncut["labels"][:, :9:3]}
    data = tf.data.Dataset.from_tensor_slices((IMAGES, y_true)).batch(2)
    with pytest.warns(UserWarning, match=r"confidence_threshold=0\.5, which would lower AP"):
        history = run_recipe("KerasHub", detector=detector, train=data, validation=data, class_ids=range(CLASSES))[
            "history"
        ]
    assert detector.prediction_decoder.confidence_threshold == 0.5

    scene = Scene(
        list(range(len(IMAGES))), list(range(CLASSES)), list(records(y_true)), list(records(predict(detector, 0.0)))
    )
    expected = pycocotools_scores(scene).summary
    assert expected["AP"] > 0
    assert_figures(figures_in({key: values[0] for key, values in history.history.items()}, "val_"), expected)


@pytest.mark.filterwarnings("ignore:The model's decoder")
@pytest.mark.parametrize(
    ("box_format", "side", "message"), [("xyxy", SIDE, "predicts boxes as 'yxyx'"), ("yxyx", 32, "resizes images")]
)
def test_boxes_that_would_not_line_up(detector, box_format, side, message):
    callback = kcm.COCOEvaluationCallback([(IMAGES[:, :side, :side], np.zeros([4, 1, 5]))], range(CLASSES), box_format)
    callback.set_model(detector)
    with pytest.raises(ValueError, match=message):
        callback.evaluate()


@pytest.mark.filterwarnings("ignore:The model's decoder")
def test_the_command_loads_a_saved_detector_with_its_format_and_without_the_cut(detector, tmp_path):
    detector.save(tmp_path / "detector.keras")
    loaded = models.load(str(tmp_path / "detector.keras"), image_size=(SIDE, SIDE))
    assert loaded.bounding_box_format == "yxyx"
    scores = loaded.predict(tf.constant(IMAGES))["confidence"]
    np.testing.assert_allclose(scores, predict(detector, 0.0)["confidence"], atol=1e-5)
