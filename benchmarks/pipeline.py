"""How much the image cache saves, on JPEGs like COCO's.

    python -m benchmarks.pipeline [--coco] [--images N] [--repeats N]

It draws 50 seeded JPEGs, or with --coco takes the photos of $KCM_TEST_DATA/coco17-50-images. They are copied under new
names to make N images.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tensorflow as tf
import xxhash
from PIL import Image

from keras_coco_metrics import data

DRAWN_IMAGES = 50
LATENCY = 0.03
BATCH_SIZE = 16

# Each row: its title, the pass, the pass it is compared with, and the ratio to reach.
COMPARISONS = [
    ("Warm, from disk", "warm disk", "uncached", 4),
    ("Warm, from disk", "warm disk", "`Dataset.cache(path)`, warm", 1),
    ("Warm, from memory", "warm memory", "uncached", 10),
    ("Warm, after streaming", "warm stream", "streaming, cold", 10),
    ("Cold, filling the cache", "cold disk", "`Dataset.cache(path)`, cold", 1),
    ("Cold, filling the cache", "cold disk", "plain `tf.data` with `cache(path)`, cold", None),
    ("Warm, from disk, as float32", "warm float32", "uncached", None),
    ("Uncached", "uncached", "plain `tf.data`, images only", None),
]


def draw_photo(random: np.random.Generator, height: int, width: int) -> Image.Image:
    """Noise at every scale, with less colour in the finer ones, which JPEG compresses about as well as a photo."""
    pixels = np.full((height, width, 3), 120.0)
    for cell in (128, 64, 32, 16, 8, 4, 2, 1):
        shape = height // cell + 1, width // cell + 1
        noise = random.normal(size=(*shape, 1)) + random.normal(size=(*shape, 3)) * 0.1 * cell**0.4
        layer = Image.fromarray((128 + 24 * noise).clip(0, 255).astype(np.uint8))
        pixels += (np.asarray(layer.resize((width, height), Image.Resampling.BICUBIC)) - 128.0) * 0.3 * cell**0.25
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def draw_sample(folder: Path) -> Path:
    """Writes `gt.json` and `images/` into `folder`: a quarter of the images upright, and seven objects in each."""
    random = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    images, annotations = [], []
    for number in range(DRAWN_IMAGES):
        height, width = (640, 480) if number % 4 == 3 else (480, 640)
        draw_photo(random, height, width).save(folder / "images" / f"{number}.jpg", quality=90, subsampling=0)
        images.append({"id": number, "file_name": f"{number}.jpg", "height": height, "width": width})
        for box in random.integers(8, 240, (7, 4)).tolist():
            found = {"image_id": number, "category_id": int(random.integers(80)), "bbox": box, "area": box[2] * box[3]}
            annotations.append(found)
    document = {
        "images": images,
        "annotations": [{**found, "id": number} for number, found in enumerate(annotations, 1)],
        "categories": [{"id": number} for number in range(80)],
    }
    (folder / "gt.json").write_text(json.dumps(document))
    return folder


def repeat_images(sample: Path, count: int, folder: Path, url: str = "") -> dict[str, Any]:
    """Fills `folder` with `count` image files and returns their annotations."""
    document = json.loads((sample / "gt.json").read_text())
    present = [image for image in document["images"] if (sample / "images" / image["file_name"]).exists()]
    folder.mkdir()
    images, annotations = [], []
    for number in range(count):
        image, name = present[number % len(present)], f"{number}.jpg"
        shutil.copyfile(sample / "images" / image["file_name"], folder / name)
        images.append({**image, "id": number, "file_name": name, "coco_url": f"{url}/{name}"})
        annotations += [{**a, "image_id": number} for a in document["annotations"] if a["image_id"] == image["id"]]
    return {"images": images, "annotations": annotations, "categories": document["categories"]}


@contextlib.contextmanager
def slow_server(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Serves `folder` on loopback. Yields its address and the list of requests so far."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            requests.append(self.path)
            time.sleep(LATENCY)
            super().do_GET()

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def plain_pipeline(folder: Path, side: int) -> tf.data.Dataset:
    """What one would write by hand. It neither antialiases nor makes labels, so its data is not compared."""

    def load(path: tf.Tensor) -> tf.Tensor:
        image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        return tf.cast(tf.image.resize_with_pad(image, side, side), tf.uint8)

    paths = tf.data.Dataset.from_tensor_slices([str(path) for path in folder.iterdir()])
    return paths.map(load, tf.data.AUTOTUNE).batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE)


def digest(dataset: tf.data.Dataset) -> str:
    state = xxhash.xxh3_128()
    for batch in dataset:
        for tensor in batch:
            state.update(np.asarray(tensor).data)
    return state.hexdigest()


def seconds_for_pass(dataset: tf.data.Dataset) -> float:
    start = time.perf_counter()
    for _ in dataset:
        pass
    return time.perf_counter() - start


def time_passes(sample: Path, count: int, side: int, repeats: int, work: Path) -> dict[str, float]:
    """Images per second for each kind of pass, over rounds that each start with empty caches.

    The fastest time counts, on both sides of each ratio: a virtual machine may give a whole pass one core.
    """
    seconds: dict[str, list[float]] = defaultdict(list)
    with slow_server(work / "images") as (url, requests):
        annotations = repeat_images(sample, count, work / "images", url)
        build: Callable[..., Any] = partial(data.from_coco, annotations, image_size=(side, side), batch_size=BATCH_SIZE)
        uncached, in_memory = build(work / "images"), build(work / "images", cache="memory")
        plain, expected = plain_pipeline(work / "images", side), digest(uncached)
        seconds_for_pass(in_memory)
        for _ in range(repeats):
            with tempfile.TemporaryDirectory(dir=work) as caches:
                on_disk = build(work / "images", cache=f"{caches}/disk")
                stock = uncached.cache(f"{caches}/stock").prefetch(2)
                streamed = build(stream=True, cache=f"{caches}/streamed")
                cold = {
                    "plain `tf.data`, images only": plain,
                    "plain `tf.data` with `cache(path)`, cold": plain.cache(f"{caches}/plain").prefetch(2),
                    "uncached": uncached,
                    "cold disk": on_disk,
                    "`Dataset.cache(path)`, cold": stock,
                    "streaming, cold": streamed,
                }
                warm = {
                    "warm disk": on_disk,
                    "`Dataset.cache(path)`, warm": stock,
                    "warm memory": in_memory,
                    "warm stream": streamed,
                }
                requests.clear()
                as_floats = build(work / "images", cache=f"{caches}/disk", image_dtype="float32")
                for name, dataset in [*cold.items(), *3 * list(warm.items()), ("warm float32", as_floats)]:
                    seconds[name].append(seconds_for_pass(dataset))
                if {digest(dataset) for dataset in warm.values()} != {expected}:
                    raise SystemExit("A cached pass gave other data than the uncached one.")
                if len(requests) != count:
                    raise SystemExit(f"{len(requests)} requests were made for {count} images.")
    return {name: count / min(times) for name, times in seconds.items()}


def added_memory(sample: Path, count: int, side: int, work: Path) -> float:
    """The most megabytes that a cold and a warm pass over a disk cache add to this process."""
    annotations = repeat_images(sample, count, work / f"images-{count}")
    dataset = data.from_coco(annotations, work / f"images-{count}", (side, side), cache=work / f"cache-{count}")
    process = psutil.Process()
    before = process.memory_info().rss
    return (max(process.memory_info().rss for _ in dataset.repeat(2)) - before) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--coco", action="store_true", help="use the photos of $KCM_TEST_DATA/coco17-50-images")
    parser.add_argument("--images", type=int, default=480)
    parser.add_argument("--size", type=int, default=512, help="the side of the resized images")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--skip-memory", action="store_true")
    arguments = parser.parse_args()
    photos = Path(os.environ.get("KCM_TEST_DATA", "")) / "coco17-50-images"
    if arguments.coco and not (photos / "gt.json").exists():
        parser.error("--coco needs KCM_TEST_DATA to name a folder that holds coco17-50-images/gt.json")
    count, side = arguments.images, arguments.size

    with tempfile.TemporaryDirectory() as work:
        sample = photos if arguments.coco else draw_sample(Path(work) / "drawn")
        speed = time_passes(sample, count, side, arguments.repeats, Path(work))
        print(f"{count} {'COCO' if arguments.coco else 'drawn'} JPEGs", end=" ")
        print(f"to {side}x{side} uint8, batches of {BATCH_SIZE}, {os.cpu_count()} cores, best pass.\n")
        print("| Pass | Images/s | Compared with | Images/s | Ratio | Target |\n|---|--:|---|--:|--:|---|")
        for title, ours, other, target in COMPARISONS:
            ratio = speed[ours] / speed[other]
            verdict = "none" if target is None else f"{target}x, {'met' if ratio >= target else 'missed'}"
            print(f"| {title} | {speed[ours]:,.0f} | {other} | {speed[other]:,.0f} | {ratio:.2f}x | {verdict} |")
        print("\nEvery cache gave the uncached data. Warm passes after streaming made no requests.", flush=True)
        if arguments.skip_memory:
            return
        print("\n| Images in a disk cache | Added memory |\n|--:|--:|")
        for images in (count, 10 * count):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
                megabytes = fresh_process.submit(added_memory, sample, images, side, Path(work)).result()
            print(f"| {images:,} | {megabytes:,.0f} MB |")


if __name__ == "__main__":
    main()
