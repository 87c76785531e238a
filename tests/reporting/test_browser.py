"""The page in Chromium. What it draws is read back, and compared with plain loops and with pycocotools."""

import dataclasses
import io
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as mask_api

import keras_coco_metrics as kcm
from keras_coco_metrics.reporting import steps
from tests.core.scenes import keypoint_scene
from tests.evaluation.replaying import callback_on
from tests.reference import Scene, pycocotools_scores, random_scene
from tests.reporting import tide
from tests.reporting.pages import MARKUP
from tests.reporting.scenes import FAR, A, B, coco_files, loop_confusion, loop_counts

pytestmark = pytest.mark.extra

SCENE = random_scene(3, scores=np.arange(2, 100, 7) / 100)  # two decimals, so many tie
LABEL, CLASS_ID = 1, SCENE.class_ids[1]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report's page. No script may fail, and nothing may be fetched."""
    faults, context = [], browser.new_context()

    def opened(report, width=1300):
        path, page = tmp_path / f"{len(context.pages)}.html", context.new_page()
        report.save_html(path, **{"resamples": 20} if isinstance(report, kcm.Report) else {})
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return ready(page)

    yield opened
    context.close()
    assert faults == []


def ready(page):
    page.wait_for_selector("body[aria-busy=false]")
    return page


def move_threshold(page, score):
    page.fill("#score", str(score))
    page.press("#score", "Enter")


def cells(page, table):
    return page.eval_on_selector_all(
        f"{table} tbody tr:not([hidden])", "rows => rows.map(r => [...r.cells].map(c => c.textContent.trim()))"
    )


def line(page, chart, title):
    """The corners of a line, in the units of the chart's axes, which run from 0 to 1."""
    grid = page.eval_on_selector_all(
        f"{chart} .axes line", "all => all.map(l => [l.x1.baseVal.value, l.y1.baseVal.value])"
    )
    (left, top), (right, _), bottom = grid[0], grid[-2], grid[1][1]
    text = page.get_attribute(f'{chart} [data-title="{title}"] polyline', "points")
    return (np.array([pair.split(",") for pair in text.split()], float) - (left, bottom)) / (right - left, top - bottom)


def height_at(corners, x):
    """Of the one segment that passes over `x`, which must be level."""
    (row,) = np.flatnonzero((corners[:-1, 0] < x) != (corners[1:, 0] < x))
    assert corners[row, 1] == corners[row + 1, 1]
    return corners[row, 1]


def in_words(hits, false, misses):
    return f"{hits} found · {false} false · {misses} missed"


def counts_at(score, **which):
    return loop_counts(SCENE.files(), score, **{"images": SCENE.image_ids, "labels": SCENE.class_ids} | which)


def drawn_fates(figure):
    return Counter(figure.locator("svg g").evaluate_all("all => all.map(g => g.classList[0])"))


@pytest.mark.parametrize("most_scores", [steps.MOST_SCORES, 0], ids=["every score", "thousandths"])
def test_the_score_chart_has_the_true_steps_down_to_the_lowest_score(show, most_scores, monkeypatch):
    monkeypatch.setattr(steps, "MOST_SCORES", most_scores)
    page = show(kcm.evaluate(*SCENE.files()))
    page.select_option("#class", str(LABEL))
    lines = [line(page, "#by-score", title) for title in ("precision", "recall", "F1")]
    best = max(record["score"] for record in SCENE.detections if record["category_id"] == CLASS_ID)
    for score in np.arange(0.005, best - 0.07, 0.03).round(3).tolist():
        hits, false, misses = counts_at(score, labels=[CLASS_ID])
        expected = [hits / (hits + false), hits / (hits + misses), 2 * hits / (2 * hits + false + misses)]
        assert [height_at(corners, score) for corners in lines] == pytest.approx(expected, abs=1e-4)
    move_threshold(page, score)
    words = f"From score {score}: precision {expected[0]:.3f}, recall {expected[1]:.3f}, F1 {expected[2]:.3f}"
    assert page.inner_text("#by-score .reading") == words


@pytest.mark.parametrize("most_scores", [steps.MOST_SCORES, 0], ids=["every score", "thousandths"])
def test_counts_matrix_and_pictures_follow_the_threshold(show, most_scores, monkeypatch):
    monkeypatch.setattr(steps, "MOST_SCORES", most_scores)
    page = show(kcm.evaluate(*SCENE.files()))
    for score in (0.3, 0.301, 0.79, 0):
        move_threshold(page, score)
        assert page.inner_text("#counts").startswith(in_words(*counts_at(score)))
        by_class = [list(map(str, counts_at(score, labels=[each]))) for each in SCENE.class_ids]
        assert [row[-8:-5] for row in cells(page, "#class-table")] == by_class

        names, shown = [*(f"class {each}" for each in SCENE.class_ids), "background"], cells(page, "#confusion-table")
        order = [names.index(row[0]) for row in shown]
        expected = loop_confusion(SCENE.files(), score, SCENE.image_ids, SCENE.class_ids)[np.ix_(order, order)]
        assert [[int(cell or 0) for cell in row[1:]] for row in shown] == expected.tolist()

        by_image = {image: counts_at(score, images=[image]) for image in SCENE.image_ids}
        worst = sorted((image for image in by_image if sum(by_image[image][1:])), key=lambda i: -sum(by_image[i][1:]))
        for image, figure in zip(worst, page.locator("#gallery figure").all(), strict=True):
            fates, (hits, false, misses) = drawn_fates(figure), by_image[image]
            assert figure.get_attribute("data-image") == str(image)
            assert figure.locator(".counts").inner_text() == in_words(hits, false, misses)
            assert [fates[fate] for fate in ("hit", "found", "false", "missed")] == [hits, hits, false, misses]

        kept = dataclasses.replace(SCENE, detections=[each for each in SCENE.detections if each["score"] >= score])
        kinds, missed = tide.errors(kept, *tide.fates(kept))
        expected = Counter(kind for kind, _ in kinds.values()) + Counter(missed=len(missed))
        assert [int(row[2]) for row in cells(page, "#error-table")] == [expected[kind] for kind in tide.KINDS]


def test_a_class_and_a_kind_bring_their_examples_and_move_the_curves_and_the_matrix(show):
    scene = random_scene(3, scores=np.linspace(0, 1, 99991))  # within a tie, pycocotools has more points
    page = show(kcm.evaluate(*scene.files()))
    move_threshold(page, 0)
    page.click(f"#class-table tbody button >> nth={LABEL}")
    found, counted = tide.fates(scene)
    errors = [(scene.detections[row], kind) for row, (kind, _) in tide.errors(scene, found, counted)[0].items()]
    before = pycocotools_scores(scene).precision[0, :, LABEL, 0, 2].mean()
    for position, kind in enumerate(tide.KINDS):
        page.click(f"#error-table tbody button >> nth={position}")
        after = pycocotools_scores(tide.fixed(scene, found, counted, kind)).precision[0, :, LABEL, 0, 2]
        assert cells(page, "#error-table")[position][4] == f"{after.mean() - before:.3f}"
        recall, precision = line(page, "#precision-recall", f"with {kind} errors fixed").T
        envelope = [precision[recall >= level - 1e-4].max(initial=0) for level in np.linspace(0, 1, 101)]
        assert envelope == pytest.approx(after, abs=1e-4)
        if kind in ("both", "duplicate", "background"):
            images = {str(each["image_id"]) for each, own in errors if (each["category_id"], own) == (CLASS_ID, kind)}
            assert set(page.locator("#gallery figure").evaluate_all("all => all.map(f => f.dataset.image)")) == images
            assert page.locator("#confusion-table tbody tr:last-child .chosen").count()
    assert cells(page, "#confusion-table")[0][0] == page.inner_text("#curves .subject") == f"class {CLASS_ID}"


def test_each_error_has_its_reason_beside_the_enlarged_picture(show):
    cat, dog = ([1, label] for label in (1, 2))
    places = [[x, 100, 20, 20] for x in range(0, 180, 30)]
    objects = [(*cat, place) for place in places] + [(*dog, B, 1)]
    detections = [(*cat, places[0], 0.9), (*cat, places[0], 0.8), (*dog, places[1], 0.7), (*cat, [60, 100, 20, 5], 0.6)]
    detections += [(*dog, [90, 100, 20, 6], 0.55), (*cat, FAR, 0.5), (*cat, places[4], 0.2999), (*dog, B, 0.9)]
    page = show(kcm.evaluate(*coco_files(objects, detections)))
    move_threshold(page, 0.3)
    page.click("#gallery button")
    assert page.locator("#gallery li").all_inner_texts() == [
        "cat Missed: taken for class dog.",
        "cat Missed: badly placed (IoU 0.25).",
        "cat Missed: no scored detection counts as a try at it.",
        "cat Missed: detected below the threshold, with score 0.299.",
        "cat Missed: no scored detection counts as a try at it.",
        "cat 0.8 Duplicate: a better detection took its object (IoU 1.00).",
        "dog 0.7 Wrong class: it lies on an object of class cat (IoU 1.00).",
        "cat 0.6 Badly placed: it reaches only IoU 0.25 with its object.",
        "dog 0.55 Wrong class and badly placed: it is near an object of class cat (IoU 0.30).",
        "cat 0.5 Background: it is near no object that counts.",
    ]
    picture, reasons = (page.locator(f"#gallery {part}").bounding_box() for part in ("svg", "ol"))
    assert reasons["x"] >= picture["x"] + picture["width"]
    assert page.locator("g.ignored title").all_text_contents() == ["dog (ignored: crowd)", "dog 0.9 (ignored)"]
    assert page.locator("g.found rect").evaluate("r => Object.values(r.attributes).map(a => +a.value)") == places[0]
    stroke = "r => [getComputedStyle(r).stroke, getComputedStyle(r).strokeDasharray]"
    found, missed = (page.locator(f"g.{fate} rect").first.evaluate(stroke) for fate in ("found", "missed"))
    assert found[0] != missed[0] and found[1] != missed[1]


@pytest.mark.parametrize("way", ["back", "reload"])
def test_controls_and_content_agree_on_coming_back(show, way):
    page = show(kcm.evaluate(*SCENE.files()))
    move_threshold(page, 0.4)
    page.select_option("#class", str(LABEL))
    page.click("nav >> text=Curves")
    if way == "back":
        page.goto("about:blank")
    ready((page.go_back() if way == "back" else page.reload()).frame.page)
    assert (page.input_value("#class"), page.input_value("#score")) == (str(LABEL), "0.4")
    hits, false, misses = counts_at(0.4, labels=[CLASS_ID])
    assert page.inner_text("#counts").startswith(in_words(hits, false, misses))
    assert height_at(line(page, "#by-score", "recall"), 0.4) == pytest.approx(hits / (hits + misses), abs=1e-4)


def test_a_keypoint_report_draws_skeletons_and_speaks_of_oks(show):
    scene = keypoint_scene(0)
    page = show(kcm.evaluate(*scene.files(), "keypoints"))
    move_threshold(page, 1.5)
    text = page.inner_text("body")
    assert "OKS 0.50" in text and "IoU" not in text
    shown = page.locator("#gallery figure").evaluate_all("all => all.map(f => +f.dataset.image)")
    people = [record for record in scene.objects if record["image_id"] in shown and not record["iscrowd"]]
    unlabelled = sum(not record["num_keypoints"] for record in people)
    assert page.locator("g.ignored", has_text="no labelled points").count() == unlabelled > 0
    points = [np.reshape(record["keypoints"], (-1, 3)) for record in people if record["num_keypoints"]]
    expected = ["".join(f"M{x:g} {y:g}h0" for x, y, flag in each if flag) for each in points]
    joints = page.locator("g.missed .joints").evaluate_all("all => all.map(path => path.getAttribute('d'))")
    assert sorted(joints) == sorted(filter(None, expected))
    assert page.locator("g.missed .limbs").first.evaluate("path => path.getTotalLength()") > 0


@pytest.mark.parametrize("source", ["files", "callback"])
def test_a_mask_is_drawn_with_its_hole_where_it_is(show, source):
    y, x = np.indices((300, 400))
    radius = np.hypot(x - 230, (y - 120) * 1.5)
    ring = np.asfortranarray((radius < 110) & (radius > 40) & ((x < 230) | (y < 120)), np.uint8)
    rle = mask_api.encode(ring)
    record = {"image_id": 1, "category_id": 0, "bbox": mask_api.toBbox(rle).tolist(), "segmentation": rle}
    scene = Scene([1], [0], [record | {"area": 9, "iscrowd": 0}], [record | {"score": 0.5}], (300, 400))
    report = (
        kcm.evaluate(*scene.files(), "segm")
        if source == "files"
        else callback_on([scene.dicts()], [0], iou_type="segm").report()
    )
    page = show(report)
    move_threshold(page, 0.6)
    page.add_style_tag(content="#gallery svg { width: 400px } #gallery button { width: 400px; border-radius: 0 }")
    page.add_style_tag(content="#gallery g > .mask { fill: white; fill-opacity: 1; stroke: none }")
    painted = (
        np.asarray(Image.open(io.BytesIO(page.locator("#gallery svg").screenshot())).convert("L"))[:300, :400] > 140
    )
    assert np.count_nonzero((painted != ring)[2:-2]) < 0.05 * ring.sum()


def test_classes_are_filtered_by_their_objects_and_sorted(show):
    objects = [(1, label, A) for label in (1, 2, 2, 3, 3, 3)]
    page = show(kcm.evaluate(*coco_files(objects, [(1, 1, A, 0.5)], names=["one", "two", MARKUP, "none"])))
    page.fill("#fewest", "2")
    page.click("#class-table th[data-key=objects] button")
    assert [row[0] for row in cells(page, "#class-table")] == [MARKUP, "two"]
    page.fill("#most", "2")
    assert [row[0] for row in cells(page, "#class-table")] == ["two"]
    assert page.locator("#class option:not([hidden])").all_text_contents() == ["All classes", "two (2)"]
    page.click("#gallery button")
    assert MARKUP in page.inner_text("#gallery ol") and not page.locator("marquee").count()


def test_the_keyboard_alone_will_do(show):
    page = show(kcm.evaluate(*SCENE.files()))

    def tab_to(selector, *keys):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return [page.keyboard.press(key) for key in keys]
        pytest.fail(f"{selector} cannot be reached")

    tab_to("#class", "ArrowDown", "ArrowDown")
    tab_to("#slider", "Home", "PageUp", "ArrowRight")
    assert page.inner_text("#counts").startswith(in_words(*counts_at(0.11, labels=[CLASS_ID])))
    tab_to("#error-table tr:nth-child(5) button", "Enter")
    assert page.input_value("#kind") == "4"
    tab_to("#gallery button", "Enter", "Tab")
    assert page.locator(".large li:focus").count() == page.locator(".large .pointed").count() == 1
    page.keyboard.press("Escape")
    assert (page.locator(".large").count(), page.locator("#gallery button:focus").count()) == (0, 1)


def test_on_a_phone_captions_can_be_read_and_class_names_stay_in_sight(show):
    page = show(kcm.evaluate(*SCENE.files()), width=360)
    page.click("#gallery button")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    heights = page.locator("svg text:visible").evaluate_all("all => all.map(t => t.getBoundingClientRect().height)")
    assert page.locator(".large text:visible").count() and min(heights) >= 12
    page.eval_on_selector("#classes .scroll", "box => box.scrollLeft = 9999")
    assert page.eval_on_selector("#classes .scroll", "box => box.scrollLeft") > 200
    assert 0 <= page.locator("#class-table tbody th").first.bounding_box()["x"] < 40


def test_the_reliability_diagram_and_the_intervals(show):
    detections = [(1, 1, A, 0.95), (1, 1, FAR, 0.91), (2, 1, A, 0.35)]
    page = show(kcm.evaluate(*coco_files([(1, 1, A), (2, 1, A)], detections, images=[{}, {}])))
    np.testing.assert_allclose(
        line(page, "#calibration", "precision at each score"), [[0.35, 1], [0.93, 0.5]], atol=1e-4
    )
    assert f"error {(0.65 + 2 * 0.43) / 3:.3f}" in page.inner_text("#calibration .reading")
    assert page.locator(".tiles div", has_text="AR100").locator(".interval").inner_text() == "1.000 to 1.000"


def test_pages_without_detections_boxes_or_finite_numbers(show):
    page = show(kcm.evaluate(*coco_files([(1, 1, A)], [])))
    assert page.inner_text("#counts").startswith(in_words(0, 0, 1))
    y_true, y_pred = SCENE.dicts()
    page = show(callback_on([(y_true, y_pred)]).metric.report())
    move_threshold(page, 0.5)
    assert page.inner_text("#counts").startswith(in_words(*counts_at(0.5)))
    y_pred["boxes"][:6], y_pred["confidence"][6:] = np.nan, np.nan
    with pytest.warns(RuntimeWarning, match="NaN"):
        page = show(callback_on([(y_true, y_pred)]).report())
    page.click("#gallery button")
    assert f" {len(SCENE.detections)} false" in page.inner_text("#counts")
    assert "It holds NaN or infinity." in page.inner_text("#gallery ol")


def test_the_comparison_shows_the_changed_images_side_by_side(show):
    worse = dataclasses.replace(SCENE, detections=SCENE.detections[::3])
    reports = [kcm.evaluate(*each.files()) for each in (SCENE, worse)]
    page = show(kcm.compare(*reports, resamples=50))
    a, b = (pycocotools_scores(each).summary["AP"] for each in (SCENE, worse))
    assert cells(page, "#summary")[0][:4] == ["AP", f"{a:.3f}", f"{b:.3f}", f"{b - a:+.4f}"]
    figures = page.locator("#gallery figure").all()
    assert len(figures) > 2
    for place, figure in enumerate(figures):
        scene, report, image = (SCENE, worse)[place % 2], reports[place % 2], int(figure.get_attribute("data-image"))
        expected = loop_counts(scene.files(), report.best_f1().score, images=[image], labels=scene.class_ids)
        assert figure.locator(".counts").inner_text() == in_words(*expected)
    figures[1].locator("button").click()
    assert page.locator(".large ol").count() == 2
