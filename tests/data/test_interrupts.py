"""Ctrl-C in another process, whose images come from a server that can be made to fall silent."""

import io
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

PATIENCE = 20  # seconds: less than the 30 after which a stalled request would end by itself

PROGRAM = """
import signal, sys
import keras
from keras_coco_metrics import data

signal.signal(signal.SIGINT, signal.default_int_handler)
images = [{"id": number, "coco_url": f"{sys.argv[1]}/{number}"} for number in range(6)]
dataset = data.from_coco({"images": images, "categories": [{"id": 1}]}, None, (8, 8), 2, stream=True)
model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1)])
model.compile("sgd", lambda y_true, y_pred: y_pred, steps_per_execution=2)

def drop_stalled_iterator():
    iterator = iter(dataset)
    next(iterator)
    sys.stdin.readline()
    del iterator

for line in sys.stdin:
    try:
        print(eval(line), flush=True)
    except KeyboardInterrupt:
        if "fatal" in line:
            raise
        print("interrupted", flush=True)
    except Exception as error:
        print(type(error).__name__, "Ctrl-C" in str(error), flush=True)
"""


class Handler(BaseHTTPRequestHandler):
    """Answers for the first batch at once, and for the others when the gate is open."""

    def do_GET(self):
        gate = self.server.gate
        if int(self.path[1:]) >= 2 and not gate.is_set():
            self.server.stalled.set()
            gate.wait()
        Image.new("RGB", (8, 8)).save(body := io.BytesIO(), "PNG")
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.getvalue())

    def log_message(self, *_):
        pass


class Session:
    def __init__(self, server, process):
        self.server, self.process = server, process

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def answer(self):
        return self.process.stdout.readline().strip()

    def stall(self, line):
        self.server.gate.set()
        self.server.gate, self.server.stalled = threading.Event(), threading.Event()
        self.send(line)
        assert self.server.stalled.wait(60)
        time.sleep(0.7)  # for the main thread to start waiting

    def press(self):
        self.process.send_signal(signal.SIGINT)
        return time.monotonic()


@pytest.fixture
def session(request, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.gate, server.handle_error = threading.Event(), lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        command = [sys.executable, "-c", PROGRAM, f"http://127.0.0.1:{server.server_port}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=request.config.rootpath, **pipes) as process:
            yield Session(server, process)
            process.kill()
        server.gate.set()
        server.shutdown()


def test_ctrl_c_ends_a_stalled_pass_and_the_dataset_still_works(session):
    for line in [
        "[batch for batch in dataset]",
        "list(dataset.map(lambda images, _: images).repeat().shuffle(9).prefetch(1))",
        "model.fit(dataset, shuffle=False, verbose=0)",
        "model.evaluate(dataset, verbose=0)",
    ]:
        session.stall(line)
        pressed = session.press()
        assert session.answer() == "interrupted" and time.monotonic() - pressed < PATIENCE

    session.stall("len(list(dataset))")  # earlier presses do not end this one
    session.server.gate.set()
    assert session.answer() == "3"

    session.stall("drop_stalled_iterator()")
    session.send("")
    dropped = time.monotonic()
    assert session.answer() == "None" and time.monotonic() - dropped < PATIENCE

    session.stall("model.fit(dataset, shuffle=False, verbose=0)  # fatal")
    session.press()
    assert session.process.wait(PATIENCE) == -signal.SIGINT


def test_a_handler_of_the_users_decides_until_the_second_ctrl_c(session):
    session.send("bool(signal.signal(signal.SIGINT, lambda *_: print('handled', flush=True)))")
    assert session.answer() == "True"
    session.stall("len(list(dataset))")
    session.press()
    time.sleep(0.5)
    session.server.gate.set()
    assert [session.answer(), session.answer()] == ["handled", "3"]

    session.stall("len(list(dataset))")
    session.press()
    time.sleep(0.3)
    session.press()
    assert [session.answer(), session.answer()] == ["handled", "UnknownError True"]

    session.stall("bool(next(kept := iter(dataset)))")  # a stalled iterator does not hold up the exit either
    session.process.stdin.close()
    assert session.process.wait(PATIENCE) == 0


def test_an_event_loop_keeps_its_wakeup_socket(build):
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        earlier = signal.set_wakeup_fd(writer.fileno())
        list(build())
        assert signal.set_wakeup_fd(earlier) == writer.fileno()
