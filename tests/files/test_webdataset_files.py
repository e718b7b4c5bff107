import io
import tarfile

import numpy as np
import pytest
import webdataset
from webdataset import tenbin

X = np.arange(180, dtype=np.float32).reshape(30, 2, 3)


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


@pytest.fixture
def shards(files):
    with webdataset.ShardWriter(str(files / "s-%03d.tar"), maxcount=12, verbose=0) as writer:
        for i, x in enumerate(X):
            fields = {"x.npy": x, "cls": i, "txt": f"n{i}", "ten": [x, x[0]], "mp": [i, 1]}
            meta = {"json.gz": {"price": i / 2 if i % 2 else i // 2}, "pyd": {"never": "read"}}
            writer.write({"__key__": f"sample{29 - i}", **fields, **meta})
    return "s-{000..002}.tar"


def test_fields_stack_as_webdataset_reads_them(files, shards):
    samples = list(webdataset.WebDataset(str(files / shards), shardshuffle=False).decode())
    for field in ["x.npy", "cls", "txt", "mp", "__key__"]:
        files.assert_loads(f"{shards}#{field}", [sample[field] for sample in samples])
    files.assert_loads(f"{shards}#ten#1", X[:, 0])
    files.assert_loads(f"{shards}#json.gz#price", np.arange(30) / 2)
    files.assert_loads("s-{002,000}.tar#cls", [*range(24, 30), *range(12)])
    assert "pickle" in files.refusal(f"{shards}#pyd")
    assert "s-003.tar: no such file" in files.refusal("s-{000..003}.tar#cls")
    assert "limit" in files.refusal("s-{0..99999999999}.tar#cls")


def test_inspect_counts_samples_across_shards(files, shards):
    types = files.types(shards)
    assert types["x.npy"] == ("float32", [30, 2, 3])
    assert types["ten#1"] == ("float32", [30, 3])
    assert types["json.gz#price"] == ("float64", [30])


def test_compressed_shard(files):
    with webdataset.TarWriter(str(files / "s.tar.gz")) as writer:
        writer.write({"__key__": "a", "json.gz": [1, 2]})
    files.assert_loads("s.tar.gz#json.gz", [[1, 2]])


def test_keys_with_dots_in_folders_and_scattered_members(files):
    members = {
        "v1.2/s02.txt": b"b",
        "v1.2/._s01.cls": b"\0",
        "v1.2/s01.CLS": b"1\n",
        "v1.2/s01.txt": b"a",
        "v1.2/s02.cls": b"2",
    }
    write_tar(files / "s.tar", members.items())
    files.assert_loads("s.tar#__key__", ["v1.2/s02", "v1.2/s01"])
    files.assert_loads("s.tar#cls", [2, 1])


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([("a.json", b"1"), ("b.txt", b"")], 'sample "b" has no field'),
        ([("a.json", b"1"), ("a.json", b"2")], "twice"),
        ([("a.json", b"[1]"), ("b.json", b"[1, 2]")], "b.json: its shape"),
        ([("a.json", b"1"), ("b.json", b'"x"')], "b.json: it is string"),
    ],
)
def test_samples_that_do_not_stack(files, members, cause):
    write_tar(files / "s.tar", members)
    assert cause in files.refusal("s.tar#json")


def test_a_shard_cut_between_samples(files):
    write_tar(files / "s.tar", [("a.cls", b"1"), ("b.cls", b"2")])
    (files / "s.tar").write_bytes((files / "s.tar").read_bytes()[:1024])
    assert "cut short" in files.refusal("s.tar#cls")


def test_tensor_lists_and_plain_values(files):
    tenbin.save(str(files / "a.ten"), X, np.arange(3, dtype=np.int16))
    files.assert_loads("a.ten#0", X)
    files.assert_loads("a.ten#1", np.int16([0, 1, 2]))
    (files / "a.txt").write_bytes("né\n".encode("utf-8-sig"))
    files.assert_loads("a.txt", "né\n")
    for extension in ["cls", "id", "index", "count"]:
        (files / f"a.{extension}").write_bytes(b"-7\r\n")
        files.assert_loads(f"a.{extension}", -7)
