"""Where an image's encoded bytes come from."""

import os
import time
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import urlsplit

import requests
import urllib3

from keras_coco_metrics.data.cache import Stamp
from keras_coco_metrics.data.stamps import file_stamp
from keras_coco_metrics.formats.files import is_remote, read_bytes

MAX_DOWNLOAD_BYTES = 256 * 2**20
_FIRST_RETRY_DELAY = 0.25  # seconds; doubles with each attempt
_LONGEST_RETRY_DELAY = 8.0
_LONGEST_RETRY_AFTER = 60.0  # however long a server asks for
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class Origin(Protocol):
    @property
    def address(self) -> str:
        """Identifies the image, to the cache and in messages."""

    @property
    def is_slow_to_stamp(self) -> bool:
        """Whether `stamp` uses the network."""

    def stamp(self) -> Stamp:
        """Changes when the image does."""

    def read(self) -> bytes: ...


def absolute_path(path: str | os.PathLike[str]) -> str:
    """A path that means the same from any working directory. Remote paths stay as they are."""
    path = os.fspath(path).removeprefix("file://")
    return path if is_remote(path) else os.path.abspath(os.path.expanduser(path))


@dataclass(frozen=True)
class File:
    """An image at any path that `tf.io.gfile` reads."""

    address: str

    @property
    def is_slow_to_stamp(self) -> bool:
        return is_remote(self.address)

    def stamp(self) -> Stamp:
        return file_stamp(self.address)

    def read(self) -> bytes:
        return read_bytes(self.address)


class Downloader:
    """Fetches over http and https, with a time limit on each of a bounded number of attempts."""

    def __init__(self, timeout: float, retries: int, connections: int) -> None:
        if not timeout > 0:
            raise ValueError(f"`timeout` must be a positive number of seconds. Received: {timeout!r}")
        if not isinstance(retries, int) or retries < 0:
            raise ValueError(f"`retries` must be an integer, 0 or more. Received: {retries!r}")
        self._timeout, self._retries = timeout, retries
        self._session = requests.Session()  # knows only these two schemes, so a redirect cannot leave them
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=connections))

    def fetch(self, url: str) -> bytes:
        attempts = 0
        while True:
            attempts += 1
            try:
                return self._fetch_once(url)
            except (requests.ConnectionError, requests.Timeout, urllib3.exceptions.HTTPError) as error:
                if attempts > self._retries:
                    raise OSError(f"gave up after {attempts} attempt(s): {error}") from error
                asked_for = _retry_after(getattr(error, "response", None))
            time.sleep(max(asked_for, min(_FIRST_RETRY_DELAY * 2 ** (attempts - 1), _LONGEST_RETRY_DELAY)))

    def _fetch_once(self, url: str) -> bytes:
        deadline = time.monotonic() + self._timeout
        with self._session.get(url, timeout=self._timeout, stream=True) as response:
            if response.status_code in _PASSING_STATUSES:
                answer = f"the server answered {response.status_code} {response.reason}"
                raise requests.ConnectionError(answer, response=response)
            response.raise_for_status()
            contents = bytearray()
            # `read1` returns what has arrived, so a server that trickles bytes cannot outlast the deadline.
            while chunk := response.raw.read1(2**20, decode_content=True):
                contents += chunk
                if len(contents) > MAX_DOWNLOAD_BYTES:
                    raise OSError(f"it is larger than the limit of {MAX_DOWNLOAD_BYTES:,} bytes")
                if time.monotonic() > deadline:
                    raise requests.Timeout(f"timed out after {self._timeout} s")
            return bytes(contents)


def _retry_after(response: requests.Response | None) -> float:
    """The seconds that a busy server asks to be left alone for, which it may give as a date."""
    header = "0" if response is None else response.headers.get("Retry-After", "0")
    try:
        return min(urllib3.Retry().parse_retry_after(header), _LONGEST_RETRY_AFTER)
    except (urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return 0.0


@dataclass(frozen=True)
class Url:
    """An image on a web server. It is taken not to change while its address stays the same."""

    address: str
    downloader: Downloader
    is_slow_to_stamp = False

    def stamp(self) -> Stamp:
        return 0

    def read(self) -> bytes:
        if urlsplit(self.address).scheme not in ("http", "https"):
            raise ValueError("only http and https addresses are streamed")
        return self.downloader.fetch(self.address)
