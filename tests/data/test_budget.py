import shutil
import warnings
from types import SimpleNamespace

import psutil
import pytest
import tensorflow as tf

from keras_coco_metrics import data
from keras_coco_metrics.data import images, space
from tests.data.scenes import assert_same, cached_flags, draw, read

GIB = 2**30
PIXELS = 100 * 100 * 3  # the bytes of an entry; in a folder it has up to 200 more


@pytest.fixture
def squares(tmp_path):
    """Builds datasets of 30 images whose entries all have one size."""
    for number in range(30):
        draw(tmp_path / f"{number}.png", 100, 100, [], shade=number)
    records = [{"id": number, "file_name": f"{number}.png"} for number in range(30)]
    scene = {"images": records, "annotations": [], "categories": [{"id": 1}]}
    return lambda **options: data.from_coco(scene, tmp_path, (100, 100), **options)


@pytest.fixture(autouse=True)
def cgroups(tmp_path, monkeypatch):
    """Puts the process in the group job/step, which has no limits until the returned function writes some."""
    (tmp_path / "own").write_text("4:memory:/job/step\n1:cpu:/other\n0::/job/step\n")
    monkeypatch.setattr(space, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(space, "_CGROUP_ROOT", tmp_path / "cgroup")
    monkeypatch.setattr(space, "_cgroup_limit_files", space._cgroup_limit_files.__wrapped__)

    def write(files):
        for name, contents in files.items():
            (tmp_path / "cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "cgroup" / name).write_text(f"{contents}\n")

    return write


def set_disk(monkeypatch, root, total, used_by_others=0):
    def disk_usage(_):
        used = used_by_others + sum(path.stat().st_size for path in root.rglob("*.kcm"))
        return SimpleNamespace(total=total, free=total - used)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)


@pytest.mark.parametrize("kind", ["memory", "folder"])
def test_a_cache_stops_at_its_limit_says_so_once_and_serves_everything(squares, tmp_path, kind, decoded):
    dataset = squares(cache="memory" if kind == "memory" else tmp_path / "cache", cache_limit=10.5 * PIXELS)
    with pytest.warns(UserWarning, match=r"stopped growing.*limit of 0.3 MB.*`cache_limit`.*origin") as caught:
        cold, warm = read(dataset), read(dataset)
        assert (sum(cached_flags(dataset)), len(decoded)) == (10, 30 + 20)
        dataset.clear_cache()
        read(dataset)
    assert len(caught) == 1 and sum(cached_flags(dataset)) == 10
    assert_same(cold, warm)
    assert_same(cold, read(squares()))


@pytest.mark.parametrize("kind", ["memory", "folder"])
def test_a_cache_that_just_fits_is_silent_and_replaces_changed_images(squares, tmp_path, kind):
    dataset = squares(cache="memory" if kind == "memory" else tmp_path / "cache", cache_limit=30.5 * PIXELS)
    with warnings.catch_warnings(record=True) as caught:
        read(dataset)
        draw(tmp_path / "0.png", 100, 100, [], shade=200)
        assert (read(dataset)[0][0] == 200).all()
    assert not caught and all(cached_flags(dataset))


@pytest.mark.filterwarnings("ignore:The cache in")
def test_a_limit_counts_what_others_put_in_the_folder(squares, tmp_path):
    for first in (0, 6, 12):
        read(squares(cache=tmp_path / "cache", cache_limit=10.5 * PIXELS).select(range(first, first + 6)))
    assert len(list((tmp_path / "cache").iterdir())) == 10


def test_caches_that_fill_one_small_disk_at_once_leave_half_of_it(squares, tmp_path, monkeypatch):
    set_disk(monkeypatch, tmp_path, total=21 * PIXELS)
    datasets = tuple(squares(cache=tmp_path / name) for name in "abc")
    with pytest.warns(UserWarning, match="stopped growing.*free") as caught:
        read(tf.data.Dataset.zip(datasets))
    assert len(caught) == 3 and len(list(tmp_path.rglob("*.kcm"))) == 10


@pytest.mark.filterwarnings("ignore:The cache in")
def test_on_a_crowded_disk_a_cache_takes_a_twentieth_unless_given_a_limit(squares, tmp_path, monkeypatch):
    set_disk(monkeypatch, tmp_path, total=500 * GIB, used_by_others=500 * GIB - 115 * PIXELS)
    for limit, expected in [(None, 5), (1e9, 30)]:
        dataset = squares(cache=tmp_path / "cache", cache_limit=limit)
        read(dataset)
        assert sum(cached_flags(dataset)) == expected


def test_a_memory_cache_stops_where_its_container_is_half_full(squares, cgroups, monkeypatch):
    dataset = squares(cache="memory")
    cgroups({"job/memory.max": 21 * PIXELS, "job/memory.current": 0, "job/memory.stat": "anon 0"})
    monkeypatch.setattr(space, "_reclaimable", lambda _: -dataset.cache_size())  # the cache is all that uses memory
    with pytest.warns(UserWarning, match="cache in memory has stopped growing"):
        read(dataset)
    assert sum(cached_flags(dataset)) == 10


def test_every_ceiling_on_memory_counts(cgroups, monkeypatch):
    if not hasattr(psutil, "RLIMIT_AS"):
        pytest.skip("this system has no limits per process")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB, available=50 * GIB))
    limits = {psutil.RLIMIT_AS: 12 * GIB, psutil.RLIMIT_DATA: 6 * GIB}
    monkeypatch.setattr(psutil.Process, "rlimit", lambda _, resource: (limits[resource], psutil.RLIM_INFINITY))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(vms=5 * GIB, data=2 * GIB))
    cgroups(
        {
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/job/step/memory.limit_in_bytes": 32 * GIB,
            "memory/job/step/memory.usage_in_bytes": 30 * GIB,
            "memory/job/step/memory.stat": f"inactive_file 1\ntotal_inactive_file {9 * GIB}",
            "job/step/memory.max": "max",
            "job/memory.high": 20 * GIB,
            "job/memory.current": 19 * GIB,
            "job/memory.stat": f"anon {GIB}\nactive_file {GIB}\ninactive_file {GIB}",
        }
    )
    free_and_reserve = [(50, 16), (11, 8), (3, 5), (7, 4), (4, 3)]
    assert space.memory_spaces() == [(free * GIB, reserve * GIB) for free, reserve in free_and_reserve]


def test_a_folder_in_ram_also_leaves_the_reserve_of_memory(tmp_path, monkeypatch):
    set_disk(monkeypatch, tmp_path, total=64 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GIB, available=50 * GIB))
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [SimpleNamespace(fstype="tmpfs", mountpoint=tmp_path)])
    monkeypatch.setattr(space, "_is_in_memory", space._is_in_memory.__wrapped__)
    assert space.disk_spaces(str(tmp_path)) == [(64 * GIB, 10 * GIB), (50 * GIB, 16 * GIB)]


def test_a_lack_of_memory_is_not_blamed_on_an_image(squares, monkeypatch):
    def decode(*_):
        raise MemoryError

    monkeypatch.setattr(images, "decode", decode)
    with pytest.raises(tf.errors.ResourceExhaustedError, match=r"ran out of memory.*`cache_limit`") as caught:
        read(squares(cache="memory"))
    assert "Cannot load image" not in caught.value.message


@pytest.mark.parametrize("limit", [-1, 0.5, "20GB", True, float("nan")])
def test_a_limit_must_be_a_number_of_bytes(squares, limit):
    with pytest.raises(ValueError, match=f"`cache_limit` must be None or a number of bytes.*Received: {limit!r}"):
        squares(cache="memory", cache_limit=limit)
