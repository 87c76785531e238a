"""The result of `kcm.compare`, with the ways to show and save it."""

from typing import Any

from keras_coco_metrics.formats.writing import StrPath, write_whole
from keras_coco_metrics.reporting import export, text
from keras_coco_metrics.reporting.changes import Changes, signed

MOST_LISTED = 10


class Comparison(Changes):
    """Whether detector B is better than detector A, and where they differ."""

    def __str__(self) -> str:
        parts = [
            "\n".join(f" {side}: {text.printable(name)}" for side, name in self.names.items()),
            _table(self.figure_rows()),
        ]
        if classes := self.changed_classes(MOST_LISTED):
            parts.append(f" The classes whose {self.headline} changed most:\n{_table(classes)}")
        if images := [row | {"difference": f"{row['difference']:+}"} for row in self.images[:MOST_LISTED]]:
            title = "The images whose false positives and misses changed most, each model at its best F1"
            parts.append(f" {title}:\n{text.table(images)}")
        return "\n\n".join([*parts, f" {self.verdict}"])

    def __repr__(self) -> str:
        return f"<Comparison: {self.verdict}>"

    @property
    def names(self) -> dict[str, str]:
        """Of the results or the models, under "A" and "B"."""
        inputs = {"A": self.a.findings.inputs, "B": self.b.findings.inputs}
        return {side: names.get("Detections", names.get("Model", "a report")) for side, names in inputs.items()}

    @property
    def notes(self) -> list[str]:
        """Those of both reports."""
        a, b = self.a.notes, self.b.notes
        own = [f"A: {note}" for note in a if note not in b] + [f"B: {note}" for note in b if note not in a]
        return [note for note in a if note in b] + own

    def to_dict(self) -> dict[str, Any]:
        """Ready for strict JSON."""
        return {
            "iou_type": self.a.findings.iou_type,
            "rules": self.a.findings.rules,
            "names": self.names,
            "verdict": self.verdict,
            "winner": self.winner,
            "resamples": int(self.resamples),
            "seed": int(self.seed),
            "summary": {key: change.to_dict() for key, change in self.summary.items()},
            "classes": [dict(row) for row in self.classes],
            "images": [dict(row) for row in self.images],
            "notes": self.notes,
        }

    def save_json(self, path: StrPath) -> None:
        """Writes `to_dict()`."""
        write_whole(path, export.to_json(self.to_dict()))

    def save_html(self, path: StrPath, image_dir: StrPath | None = None) -> None:
        """Writes one self-contained page, with the images that changed most side by side."""
        from keras_coco_metrics.reporting import page

        write_whole(path, page.comparison_page(self, self.names, self.notes, image_dir))


def _table(rows: list[dict[str, Any]]) -> str:
    return text.table([row | {key: signed(row[key]) for key in ("difference", "low", "high")} for row in rows])
