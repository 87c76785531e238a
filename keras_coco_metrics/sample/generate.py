"""Makes up the sample: street scenes, and a middling detector's results on them.

`python -m keras_coco_metrics.sample.generate` writes the two files beside this one.
"""

import json
import random
from pathlib import Path
from typing import Any

SEED = 0
IMAGES, HEIGHT, WIDTH = 30, 480, 640
CATEGORIES = {1: "person", 2: "bicycle", 3: "car", 6: "bus", 18: "dog"}
SHARES = (5, 2, 4, 1, 1)

Record = dict[str, Any]


def generate() -> dict[str, str]:
    """The text of each file, by name."""
    chance = random.Random(SEED)
    images: list[Record] = []
    annotations: list[Record] = []
    results: list[Record] = []
    for image_id in range(1, IMAGES + 1):
        images.append({"id": image_id, "file_name": f"{image_id:04}.jpg", "height": HEIGHT, "width": WIDTH})
        for _ in range(int(chance.uniform(0, 8))):
            thing = _thing(chance, image_id)
            area = round(thing["bbox"][2] * thing["bbox"][3] * chance.uniform(0.6, 0.9), 1)  # as if of its mask
            annotations.append(
                {"id": len(annotations) + 1, **thing, "area": area, "iscrowd": int(chance.random() < 0.03)}
            )
            results += [_sighting(chance, thing) for _ in range(chance.choices((0, 1, 2), (1, 7, 2))[0])]
        for _ in range(int(chance.uniform(0, 4))):
            results.append({**_thing(chance, image_id), "score": round(chance.uniform(0.05, 0.6), 3)})

    categories = [{"id": category_id, "name": name} for category_id, name in CATEGORIES.items()]
    sections = {"categories": categories, "images": images, "annotations": annotations}
    truth = ",\n".join(f'"{name}": {_lines(records)}' for name, records in sections.items())
    return {"ground_truth.json": f"{{\n{truth}\n}}\n", "detections.json": f"{_lines(results)}\n"}


def _thing(chance: random.Random, image_id: int) -> Record:
    side = 12 * 2 ** chance.uniform(0, 4.5)
    width, height = side * chance.uniform(0.6, 1.4), side * chance.uniform(0.6, 1.4)
    box = [chance.uniform(0, WIDTH - width), chance.uniform(0, HEIGHT - height), width, height]
    return {"image_id": image_id, "category_id": _category(chance), "bbox": [round(value, 1) for value in box]}


def _sighting(chance: random.Random, thing: Record) -> Record:
    """A detection of `thing`. The further off it is, the lower it tends to score."""
    error, sides = chance.uniform(0.01, 0.2), thing["bbox"][2:] * 2
    box = [value + side * chance.uniform(-error, error) for value, side in zip(thing["bbox"], sides, strict=True)]
    return {
        "image_id": thing["image_id"],
        "category_id": thing["category_id"] if chance.random() < 0.9 else _category(chance),
        "bbox": [round(value, 1) for value in box],
        "score": round(chance.uniform(0.7, 1) - 2.5 * error, 3),
    }


def _category(chance: random.Random) -> int:
    return chance.choices(list(CATEGORIES), SHARES)[0]


def _lines(records: list[Record]) -> str:
    """A JSON list with one record a line."""
    return "[\n" + ",\n".join(f"  {json.dumps(record)}" for record in records) + "\n]"


if __name__ == "__main__":
    for file_name, contents in generate().items():
        Path(__file__).with_name(file_name).write_text(contents, newline="\n")
