"""The callback and the command on KerasHub's real RetinaNet and D-FINE, small and with random weights."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_coco_metrics as kcm
from keras_coco_metrics.evaluation import saved_models as models
from tests.cli.running import command
from tests.evaluation.detector import draw_scenes, pycocotools_summary
from tests.metrics.helpers import figures_in, run_recipe
from tests.reference import Scene, assert_figures, pycocotools_scores

pytestmark = pytest.mark.extra

CLASSES, SIDE = 10, 64
IMAGES = np.random.default_rng(0).uniform(0, 255, [4, SIDE, SIDE, 3]).astype(np.float32)


@pytest.fixture(scope="module")
def detector():
    import keras_hub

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
        callback = kcm.COCOEvaluationCallback(data, range(CLASSES), "yxyx")
        history = detector.fit(data, callbacks=[callback], verbose=0)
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


def d_fine(box_format):
    import keras_hub

    keras.utils.set_random_seed(0)
    stages = {"out_features": ["stage1", "stage2"], "image_shape": (None, None, 3)}
    encoder = keras_hub.models.HGNetV2Backbone(
        stem_channels=[3, 8, 8], stackwise_stage_filters=[[8, 8, 16, 1, 1, 3], [16, 8, 32, 1, 1, 3]],
        apply_downsample=[False, True], use_lightweight_conv_block=[False, False], depths=[1, 1], hidden_sizes=[16, 32],
        embedding_size=8, use_learnable_affine_block=True, hidden_act="relu", **stages,
    )  # fmt: skip
    backbone = keras_hub.models.DFineBackbone(
        backbone=encoder, encoder_in_channels=[16, 32], encoder_hidden_dim=16, encoder_ffn_dim=32, num_encoder_layers=1,
        encode_proj_layers=[1], num_attention_heads=2, hidden_expansion=0.5, depth_multiplier=0.5, feat_strides=[4, 8],
        decoder_in_channels=[16, 16], decoder_attention_heads=2, decoder_ffn_dim=32, decoder_n_points=[2, 2],
        num_decoder_layers=1, num_feature_levels=2, hidden_dim=16, lqe_hidden_dim=16, num_lqe_layers=1, eval_idx=-1,
        num_queries=20, num_denoising=0, num_labels=CLASSES, learn_initial_query=False, anchor_image_size=(SIDE, SIDE),
        seed=0, **stages,
    )  # fmt: skip
    return keras_hub.models.DFineObjectDetector(backbone, CLASSES, box_format)


@pytest.mark.filterwarnings("ignore:The model's decoder")
@pytest.mark.parametrize("name", ["RetinaNet", "D-FINE"])
def test_a_short_last_batch_in_every_interface(name, request, tmp_path):
    model = request.getfixturevalue("detector") if name == "RetinaNet" else d_fine("xyxy")
    path = draw_scenes(tmp_path, "truth.json", range(5))
    truth = json.loads(path.read_text()) | {"categories": [{"id": 10 + label} for label in range(CLASSES)]}
    options = {"image_size": (SIDE, SIDE), "batch_size": 3, "bounding_box_format": "yxyx", "label_format": "dict"}
    results = kcm.predict(model, kcm.data.from_coco(truth | {"annotations": []}, tmp_path, **options))

    # The weights are random, so the objects are made from some of the model's own detections.
    boxes = [record | {"bbox": [round(value) + 0.25 for value in record["bbox"]]} for record in results[::7]]
    objects = [box | {"id": n, "area": box["bbox"][2] * box["bbox"][3], "iscrowd": 0} for n, box in enumerate(boxes, 1)]
    path.write_text(json.dumps(truth | {"annotations": objects}))
    expected, validation = pycocotools_summary(path, results), kcm.data.from_coco(path, tmp_path, **options)
    assert expected["AP"] > 0.05
    assert_figures(kcm.evaluate_model(model, validation).summary, expected)

    model.fit = lambda _, callbacks: [callbacks[0].set_model(model), callbacks[0].evaluate()][1]
    assert_figures(run_recipe("KerasHub", detector=model, train=None, validation=validation)["history"], expected)
    del model.fit

    model.save(tmp_path / "model.keras")
    words = ["--model", tmp_path / "model.keras", "--images", tmp_path, "--image-size", SIDE, "--batch-size", 3]
    command("evaluate", path, *words, "--json").assert_summary(list(expected.values()))


@pytest.mark.filterwarnings("ignore:The model's decoder")
def test_d_fine_gives_yxyx_whatever_it_states():
    model = d_fine("xyxy")
    raw, found = model(IMAGES[:1]), models.prediction_function(model)(IMAGES[:1])
    x, y, width, height = raw["pred_boxes"][0, np.argmax(np.max(raw["logits"][0], axis=1))].numpy() * SIDE
    np.testing.assert_allclose(
        found["boxes"][0, 0], [y - height / 2, x - width / 2, y + height / 2, x + width / 2], 1e-4
    )

    callback = kcm.COCOEvaluationCallback([(IMAGES, np.zeros([4, 1, 5]))], range(CLASSES), "xyxy")
    callback.set_model(model)
    with pytest.raises(ValueError, match="predicts boxes as 'yxyx' whatever format it states"):
        callback.evaluate()
