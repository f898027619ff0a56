"""The files that go to other machines are those that the library would read here."""

from heddle._parcel import pack, unpack


def test_a_folder_travels_with_its_subfolders_and_any_case_of_extension(tmp_path):
    read = {"a.sched": b"1", "B.SCHED": b"2", "gpu/a.sched": b"3"}
    unpack(read | {"notes.txt": b"", ".git/c.sched": b""}, tmp_path)
    files = {}
    assert pack(files, "rules", tmp_path, ".sched") == "rules"
    assert files == {"rules/.keep": b""} | {f"rules/{name}": content for name, content in read.items()}
