"""Edits the `[keys.NAME]` tables of a config file, and leaves the rest of it as its owner wrote it."""

import contextlib
import fcntl
import os
import re
import stat
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import tomlkit

from gateway.config.loading import load_settings, read_file
from gateway.core.errors import StartError

_BOM = "\ufeff"


class KeyFile:
    """Holds a config file's text, and the values that the text must have after the edits."""

    def __init__(self, file: Path, *, may_be_new: bool = False) -> None:
        self._file = file
        is_new = may_be_new and not file.exists()
        self.values = {} if is_new else read_file(file)
        self.tables: dict[str, dict[str, Any]] = self.values.setdefault("keys", {})
        if not isinstance(self.tables, dict) or not all(isinstance(each, dict) for each in self.tables.values()):
            raise StartError(f"keys in {file} must be tables such as [keys.alice]")
        original = "" if is_new else file.read_bytes().decode()
        self._prefix = _BOM if original.startswith(_BOM) else ""
        self._line_end = "\r\n" if "\r\n" in original else "\n"
        self._text = original.removeprefix(_BOM).replace("\r\n", "\n").replace("\r", "\n")

    def table(self, name: str) -> dict[str, Any]:
        if name not in self.tables:
            raise StartError(f"{self._file} has no key named {name}; `harmony-gateway key list` shows its keys")
        return self.tables[name]

    def add(self, name: str, fields: dict[str, Any]) -> None:
        if name in self.tables:
            raise StartError(f"{self._file} has a key named {name} already; `harmony-gateway key rotate` renews it")
        self.tables[name] = fields
        # In the middle of the file, it would come between the next table and the comment above that.
        appended = self._text + table_text(name, fields)
        if _values_of(appended):
            self._text = appended
        else:
            # The keys are one inline table, which can't be extended from outside.
            with self._document() as document:
                document["keys"][name] = fields

    def change(self, name: str, fields: dict[str, Any]) -> None:
        """A field that is None is taken out."""
        values = self.table(name)
        for field, value in fields.items():
            if value is not None and field not in values and (header := self._header(name)):
                # tomlkit would put it below the comment of the next table, which it counts to this one.
                self._text = self._text[: header.end()] + tomlkit.dumps({field: value}) + self._text[header.end() :]
            with self._document() as document:
                if value is not None:
                    values[field] = document["keys"][name][field] = value
                elif field in values:
                    del values[field], document["keys"][name][field]

    def remove(self, name: str) -> None:
        # To keep the next table's comment, this table is emptied and then loses its header.
        self.change(name, dict.fromkeys(self.table(name)))
        del self.tables[name]
        if header := self._header(name):
            self._text = self._text[: header.start()] + self._text[header.end() :]
        with self._document() as document:
            document.get("keys", {}).pop(name, None)

    def remove_unnamed(self, key: str) -> None:
        """Takes it out of `api_key`, if it is spelled out there."""
        with self._document() as document:
            for holder in (self.values, document):
                if holder.get("api_key") == key:
                    del holder["api_key"]
                elif isinstance(holder.get("api_key"), list) and key in holder["api_key"]:
                    holder["api_key"].remove(key)

    def save(self) -> None:
        """A reader sees the old file or the new one, whole. The mode and the owner stay, and so does a symlink."""
        if (written := _values_of(self._text)) is None or {"keys": {}} | written != self.values:
            raise StartError(f"{self._file} has a layout that this command can't keep; edit it by hand")
        target = self._file.resolve()
        with tempfile.TemporaryDirectory(prefix=".key-", dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.touch(0o600)
            with draft.open("wb") as output:
                output.write((self._prefix + self._text.replace("\n", self._line_end)).encode())
                output.flush()
                os.fsync(output.fileno())
            self._check(draft)
            with contextlib.suppress(FileNotFoundError):
                before = target.stat()
                os.chown(draft, before.st_uid, before.st_gid)
                draft.chmod(stat.S_IMODE(before.st_mode))
            draft.replace(target)

    def _header(self, name: str) -> re.Match[str] | None:
        """Finds the line `[keys.NAME]`, however it is spelled."""
        lines = re.finditer(r"(?m)^[ \t]*\[.*\n?", self._text)
        return next((line for line in lines if _values_of(line[0]) == {"keys": {name: {}}}), None)

    def _check(self, draft: Path) -> None:
        """A gateway ignores a bad file, and with it every later edit. But here it may only lack some variable."""
        if problem := _problem_in(draft).replace(str(draft), str(self._file)):
            if not _problem_in(self._file):
                raise StartError(f"nothing was changed, since the settings would be bad: {problem}")
            click.echo(f"Warning: {problem}. A gateway that finds the same ignores this change.", err=True)

    @contextlib.contextmanager
    def _document(self) -> Iterator[Any]:
        document = tomlkit.parse(self._text)
        yield document
        self._text = tomlkit.dumps(document)


@contextlib.contextmanager
def editing(file: Path, *, may_be_new: bool = False) -> Iterator[KeyFile]:
    """Saves the edits when the block ends well. Commands that run at once take turns, so none undoes another."""
    try:
        with contextlib.ExitStack() as stack:
            # The lock is on the folder, since the file is replaced.
            stack.callback(os.close, folder := os.open(file.resolve().parent, os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield (keys := KeyFile(file, may_be_new=may_be_new))
            keys.save()
    except OSError as error:
        raise StartError(f"can't change {file}: {error.strerror}") from None


def table_text(name: str, fields: dict[str, Any]) -> str:
    """It can be appended to any file, even one that does not end in a line break."""
    return "\n" + tomlkit.dumps({"keys": {name: fields}})


def _problem_in(file: Path) -> str:
    try:
        load_settings({}, file if file.exists() else None)
    except StartError as error:
        return str(error)
    return ""


def _values_of(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None
