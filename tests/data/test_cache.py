import errno
import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from keras_coco_metrics import data
from keras_coco_metrics.data import cache as cache_module
from keras_coco_metrics.data import coco_json, stamps
from tests.data.scenes import assert_same, cached_flags, draw, one_image, read


@pytest.fixture(params=["memory", "folder"])
def cache(request, tmp_path):
    return "memory" if request.param == "memory" else tmp_path / "cache"


def test_each_image_is_decoded_once_and_the_data_is_the_same(build, cache, decoded):
    dataset = build(cache=cache)
    cold, warm = read(dataset), read(dataset)
    assert len(decoded) == 7
    assert_same(cold, warm)
    assert_same(warm, read(build()))


def test_part_of_a_pass_is_kept_and_shown(build, cache, decoded, tmp_path):
    dataset = build(cache=cache)
    read(dataset.select(dataset.image_ids[:2]))
    locations = list(dataset.locations().values())

    assert locations[:2] == [(True, str(cache))] * 2
    assert all(not cached and address.startswith(str(tmp_path / "images")) for cached, address in locations[2:])
    read(dataset)
    assert len(decoded) == 7


def test_cached_images_are_served_when_their_files_are_gone(build, cache, tmp_path):
    dataset = build(cache=cache)
    expected = read(dataset)
    shutil.rmtree(tmp_path / "images")
    assert_same(read(dataset), expected)


def test_an_edit_that_keeps_size_and_modification_time_is_noticed(tmp_path, cache):
    path = tmp_path / "a.ppm"
    path.write_bytes(b"P6 4 4 255 " + bytes([10] * 48))
    before = path.stat()
    dataset = data.from_coco(one_image("a.ppm", 4, 4), tmp_path, (4, 4), cache=cache).transform(data.flip_left_right)
    assert (read(dataset)[0] == 10).all()

    path.write_bytes(b"P6 4 4 255 " + bytes([90] * 48))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cached_flags(dataset) == [False]
    assert (read(dataset)[0] == 90).all()


def test_an_edit_to_a_file_in_ram_is_noticed(tmp_path, cache):
    folder = f"ram://{tmp_path.name}"
    dataset = data.from_coco(one_image("a.ppm", 4, 4), folder, (4, 4), cache=cache)
    for shade in (10, 90):
        with tf.io.gfile.GFile(f"{folder}/a.ppm", "wb") as file:
            file.write(b"P6 4 4 255 " + bytes([shade] * 48))
        assert cached_flags(dataset) == [False]
        assert (read(dataset)[0] == shade).all()
        tf.io.gfile.remove(f"{folder}/a.ppm")
        assert (read(dataset)[0] == shade).all()


def test_a_remote_file_is_checked_once_a_pass_and_served_when_out_of_reach(
    tmp_path, cache, remote, monkeypatch, decoded
):
    monkeypatch.setattr(coco_json, "absolute_path", lambda path: f"file://{path}")
    dataset = data.from_coco(one_image("a.ppm", 4, 4), tmp_path, (4, 4), cache=cache)
    for second, shade in enumerate((10, 90)):
        (tmp_path / "a.ppm").write_bytes(b"P6 4 4 255 " + bytes([shade] * 48))
        os.utime(tmp_path / "a.ppm", (second, second))
        assert (read(dataset.repeat(2))[0] == shade).all()
    assert (len(decoded), len(remote.asked)) == (2, 4)

    remote.is_down = True
    assert (read(dataset)[0] == 90).all() and len(decoded) == 2


def test_a_store_that_is_slow_to_fail_is_left_alone_for_a_while(tmp_path, remote, monkeypatch):
    # The first question takes 5 s to fail, so the store rests until 55.
    monkeypatch.setattr(stamps, "time", SimpleNamespace(monotonic=iter([0, 5, 54, 56]).__next__))
    remote.is_down = True
    assert stamps.file_stamp(f"file://{tmp_path}") is None
    remote.is_down = False
    assert stamps.file_stamp(f"file://{tmp_path}") is None and len(remote.asked) == 1
    assert stamps.file_stamp(f"file://{tmp_path}") is not None


def test_changed_annotations_are_fresh_without_decoding_again(build, scene, decoded, tmp_path):
    read(build(cache=tmp_path / "cache").transform(data.flip_left_right))
    scene["annotations"][0].update(bbox=[1, 2, 3, 4])
    scene["annotations"][-1].update(iscrowd=1, area=5)
    changed = read(build(cache=tmp_path / "cache").transform(data.flip_left_right))
    assert len(decoded) == 7
    assert_same(changed, read(build().transform(data.flip_left_right)))


def test_another_size_or_image_folder_is_fresh(tmp_path):
    for folder, shade, side in [("a", 10, 8), ("b", 20, 8), ("b", 20, 6)]:
        if not (tmp_path / folder).exists():
            (tmp_path / folder).mkdir()
            draw(tmp_path / folder / "x.png", 8, 8, [], shade)
        dataset = data.from_coco(one_image("x.png", 8, 8), tmp_path / folder, (side, side), cache=tmp_path / "cache")
        np.testing.assert_array_equal(read(dataset)[0], np.full((1, side, side, 3), shade))


def test_damaged_entries_are_made_again(build, tmp_path, decoded):
    dataset = build(cache=tmp_path / "cache")
    expected = read(dataset)
    empty, cut, altered, misnamed, intact, *_ = (tmp_path / "cache").iterdir()
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:1000])
    altered.write_bytes(altered.read_bytes()[:500] + b"\x01" + altered.read_bytes()[501:])
    misnamed.write_bytes(intact.read_bytes())

    assert_same(read(dataset), expected)
    assert_same(read(dataset), expected)
    assert len(decoded) == 7 + 4


def test_no_change_to_an_entry_gives_other_contents(tmp_path):
    store, key = cache_module.FolderCache(tmp_path), cache_module.make_key("key")
    arrays = {"pixels": np.arange(24, dtype=np.uint8).reshape(2, 4, 3)[:, ::-1], "none": np.zeros((0, 4), bool)}
    store.put(key, 9, arrays)
    (path,) = tmp_path.iterdir()
    intact = path.read_bytes()
    assert_same(store.get(key, 9), arrays)
    for position in range(len(intact)):
        path.write_bytes(intact[:position])
        assert store.get(key, 9) is None and not store.holds(key, 9)
        path.write_bytes(intact[:position] + bytes([intact[position] ^ 1]) + intact[position + 1 :])
        assert store.get(key, 9) is None


def test_a_full_disk_costs_one_warning_and_leaves_nothing(build, tmp_path, monkeypatch):
    def open_on_full_disk(path, mode, **options):
        if mode == "wb":
            with open(path, mode) as file:
                file.write(b"the first block")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open(path, mode, **options)

    dataset = build(cache=tmp_path / "cache")
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="No space left") as caught:
        patch.setattr(cache_module, "open", open_on_full_disk, raising=False)
        assert_same(read(dataset), read(build()))
    assert len(caught) == 1 and not list((tmp_path / "cache").iterdir())
    read(dataset)
    assert all(cached_flags(dataset))


READER = """
import os, signal, sys
import numpy as np
from keras_coco_metrics import data
from tests.data.scenes import read

work, role = sys.argv[1:]
dataset = data.from_coco(f"{work}/gt.json", f"{work}/images", (64, 80), 1, cache=f"{work}/cache", workers=1)
dataset = dataset.transform(data.flip_left_right)
print("ready", flush=True)
sys.stdin.read()
if role == "killed":
    next(iter(dataset))
    os.kill(os.getpid(), signal.SIGKILL)
np.savez(f"{work}/read.npz", *read(dataset))
unfinished = [iter(dataset.repeat()) for _ in range(4)]  # these must not keep the process from exiting
for iterator in unfinished:
    next(iterator)
"""


def test_processes_share_a_cache_while_one_is_killed(build, scene, tmp_path, decoded, request):
    (tmp_path / "gt.json").write_text(json.dumps(scene))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": request.config.rootpath}
    readers = [
        subprocess.Popen([sys.executable, "-c", READER, tmp_path, role], **pipes) for role in ("killed", "whole")
    ]
    for reader in readers:
        request.addfinalizer(reader.kill)
        assert reader.stdout.readline() == b"ready\n"
    for reader in readers:
        reader.stdin.close()
    assert [reader.wait(60) for reader in readers] == [-9, 0]

    size = data.cache_size(tmp_path / "cache")
    here = read(build(cache=tmp_path / "cache").transform(data.flip_left_right))
    assert not decoded
    assert data.cache_size(tmp_path / "cache") == size  # so the transform has the same key in every process
    assert_same(here, tuple(np.load(tmp_path / "read.npz").values()))
    assert_same(here, read(build().transform(data.flip_left_right)))


@pytest.mark.parametrize("file_name", ["../a.png", "..\\a.png", "{root}/a.png"])
def test_a_file_name_cannot_make_the_cache_write_elsewhere(tmp_path, file_name):
    draw(tmp_path / "a.png", 8, 8, [])
    (tmp_path / "images").mkdir()
    before = set(tmp_path.rglob("*"))
    scene = one_image(file_name.format(root=tmp_path), 8, 8)
    read(data.from_coco(scene, tmp_path / "images", cache=tmp_path / "cache"))
    assert {path.parent for path in set(tmp_path.rglob("*")) - before if path.is_file()} == {tmp_path / "cache"}


def test_clearing_removes_only_what_the_cache_wrote(build, tmp_path):
    folder = tmp_path / "images"
    (folder / "notes.kcm").write_text("mine")
    before = set(folder.iterdir())
    read(build(cache=folder))

    assert data.cache_size(folder) == sum(path.stat().st_size for path in set(folder.iterdir()) - before) > 0
    data.clear_cache(folder)
    assert set(folder.iterdir()) == before
    assert data.cache_size(folder) == data.cache_size(tmp_path / "absent") == 0


def test_a_dataset_measures_and_clears_its_cache(build, cache):
    dataset = build(cache=cache)
    pixels = np.count_nonzero(read(dataset)[0])  # the scene has no black but its padding
    assert pixels <= dataset.cache_size() <= pixels + 7 * 200
    dataset.clear_cache()
    assert dataset.cache_size() == 0 and not any(cached_flags(dataset))
