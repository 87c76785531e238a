import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import tensorflow as tf

from keras_coco_metrics import data
from keras_coco_metrics.data import origins
from tests.data.scenes import assert_same, cached_flags, read


class Handler(BaseHTTPRequestHandler):
    """Serves the scene's images, after working through the server's list of faults."""

    def do_GET(self):
        self.server.requests.append(self.path)
        fault = self.server.faults.pop(0) if self.server.faults else None
        body = (self.server.folder / self.path[1:]).read_bytes()
        if fault == "silent":
            self.rfile.read()  # until the client hangs up
            return
        self.send_response(302 if fault == "redirect" else fault if isinstance(fault, int) else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", (self.server.folder / self.path[1:]).as_uri())
        if self.server.retry_after is not None:
            self.send_header("Retry-After", self.server.retry_after)
        self.end_headers()
        if fault == "trickle":
            for byte in body:
                self.wfile.write(bytes([byte]))
                time.sleep(0.05)
        else:
            self.wfile.write(body[:20] if fault == "cut" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(scene, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(origins, "_FIRST_RETRY_DELAY", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.faults, server.folder = [], [], tmp_path / "images"
        server.retry_after = None
        server.handle_error = lambda *_: None  # clients hang up on purpose
        for image in scene["images"]:
            image["coco_url"] = f"http://127.0.0.1:{server.server_port}/{image['file_name']}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def stream_one(scene, **options):
    return data.from_coco(scene, image_size=(64, 80), stream=True, **options).select([scene["images"][0]["id"]])


def test_each_image_is_requested_once(server, scene, build, tmp_path):
    dataset = data.from_coco(scene, image_size=(64, 80), stream=True, cache=tmp_path / "cache")
    assert {address for _, address in dataset.locations().values()} == {i["coco_url"] for i in scene["images"]}
    assert not server.requests

    read(dataset.select(dataset.image_ids[:3]))
    assert_same(read(dataset), read(build()))
    again = data.from_coco(scene, image_size=(64, 80), stream=True, cache=tmp_path / "cache")
    read(again.resize((32, 32)))
    assert all(cached_flags(again))
    assert sorted(server.requests) == [f"/{number}.png" for number in range(7)]


def test_nothing_is_streamed_unless_asked_for(server, scene, tmp_path):
    with pytest.raises(ValueError, match="stream=True"):
        data.from_coco(scene)
    with pytest.raises(tf.errors.InvalidArgumentError, match="No such file"):
        read(data.from_coco(scene, tmp_path / "absent"))
    assert not server.requests


def test_passing_faults_are_retried(server, scene, build):
    server.faults += [503, "cut", 429]
    assert_same(read(stream_one(scene)), read(build().select([scene["images"][0]["id"]])))
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("header", "pause"),
    [("7", 7), ("86400", 60), (40, pytest.approx(35, abs=5)), (86400, 60), (-40, 0), ("soon", 0), ("-3", 0)],
)
def test_retry_after_is_honoured_up_to_a_minute(server, scene, monkeypatch, header, pause):
    """A number here stands for the date that many seconds from now."""
    pauses = []
    monkeypatch.setattr(origins, "time", SimpleNamespace(monotonic=time.monotonic, sleep=pauses.append))
    server.retry_after = header if isinstance(header, str) else formatdate(time.time() + header, usegmt=True)
    server.faults += [429, 503]
    read(stream_one(scene))
    assert pauses == [pause, pause]


@pytest.mark.parametrize(
    ("fault", "requests", "reason"),
    [
        (404, 1, "404"),
        (500, 2, "gave up after 2 attempt.*500"),
        ("silent", 2, "timed out"),
        ("trickle", 2, "timed out"),
        ("redirect", 1, "No connection adapters.*file:"),
    ],
)
def test_lasting_faults_end_in_an_error_that_names_the_image(server, scene, fault, requests, reason):
    server.faults += [fault] * 9
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"Cannot load image .*0\.png\): .*{reason}"):
        read(stream_one(scene, retries=1, timeout=0.5 if fault in ("silent", "trickle") else 30))
    assert len(server.requests) == requests


def test_a_download_has_a_size_limit(server, scene, monkeypatch):
    monkeypatch.setattr(origins, "MAX_DOWNLOAD_BYTES", 100)
    with pytest.raises(tf.errors.InvalidArgumentError, match="limit of 100 bytes"):
        read(stream_one(scene))


def test_only_http_and_https_are_streamed(server, scene, tmp_path):
    scene["images"][0]["coco_url"] = (tmp_path / "images" / "0.png").as_uri()
    with pytest.raises(tf.errors.InvalidArgumentError, match="only http and https"):
        read(stream_one(scene))
