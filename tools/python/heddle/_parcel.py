"""Carrying a model's files to another machine, as bytes."""

from pathlib import Path

from heddle._model import Path as AnyPath

Files = dict[str, bytes]  # by relative path


def pack(files: Files, folder: str, path: AnyPath, suffix: str) -> str:
    """Adds a file, or those at any depth of a folder that end in `suffix`. Gives its relative path."""
    source = Path(path)
    if not source.is_dir():
        files[f"{folder}/{source.name}"] = source.read_bytes()
        return f"{folder}/{source.name}"
    files[f"{folder}/.keep"] = b""
    for each in source.rglob("*"):
        name = each.relative_to(source)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if each.is_file() and each.name.lower().endswith(suffix) and not is_hidden:
            files[f"{folder}/{name}"] = each.read_bytes()
    return folder


def unpack(files: Files, folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
