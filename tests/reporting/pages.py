"""Reads a saved page without a browser."""

import base64
import gzip
import io
import json
from html.parser import HTMLParser

from PIL import Image

MARKUP = '</script><marquee onstart="alert(1)">&amp;'


class Page(HTMLParser):
    """The elements and pieces of text that a parser finds."""

    def __init__(self, markup):
        super().__init__()
        self.elements, self.texts, self.scripts = [], [], {}
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())
        if self.elements and self.elements[-1][0] == "script":
            self.scripts.setdefault(self.elements[-1][1].get("id"), text)

    def packed(self, name):
        return json.loads(gzip.decompress(base64.b64decode(self.scripts[name])))

    def pictures(self):
        """For each example, its picture or the reason why it has none."""
        return [
            Image.open(io.BytesIO(base64.b64decode(each["uri"].split(",")[1])))
            if "uri" in each
            else each.get("problem")
            for each in json.loads(self.scripts["pictures"])
        ]


def page_of(report, folder, image_dir=None):
    report.save_html(folder / "report.html", image_dir, resamples=0)
    return Page((folder / "report.html").read_text(encoding="utf-8"))
