"""Reads the config file again while the gateway runs, and passes good settings on to the workers."""

import logging
import mmap
import pickle
from collections.abc import Callable
from pathlib import Path

from gateway.config import Settings
from gateway.core.counters import SharedCounters
from gateway.core.errors import StartError
from gateway.server.checks import check_can_start

log = logging.getLogger(__name__)

# What `Services` puts into effect. A setting that is in neither list needs a restart.
_RELOADABLE = {
    *("api_key", "keys", "trust_keys", "mcp", "max_tool_calls", "capture", "user_header"),
    *("max_concurrency", "max_queue", "drain_seconds", "stall_seconds", "stream_interval"),
    *("date", "reasoning_effort", "reasoning_budget", "stop_reasoning_loops", "restore_reasoning"),
    *("reasoning_field", "reasoning_events", "warm_prompts"),
}
# These too, unless the gateway runs its engine itself.
_OF_ENGINES = {
    *("backend", "models", "model_name", "backend_key", "backend_ca"),
    *("engine", "engine_version", "context_length", "tool_grammar"),
}
# Only the pages that are written to take memory.
_SETTINGS_BYTES = 2**26


class SharedSettings:
    """Holds the latest good settings where all workers see them, also a worker that is started later."""

    def __init__(self, counters: SharedCounters) -> None:
        self._counters = counters
        self._memory = mmap.mmap(-1, _SETTINGS_BYTES)
        self._version = counters.value("version of the settings")
        self._size = counters.value("size of the settings")

    @property
    def version(self) -> int:
        """It is zero until the first reload."""
        return int(self._version[0])

    def publish(self, settings: Settings) -> None:
        data = pickle.dumps(settings)
        with self._counters.lock():
            self._memory[: len(data)] = data
            self._size[0] = len(data)
            self._version[0] += 1

    def latest(self) -> Settings:
        with self._counters.lock():
            data = self._memory[: int(self._size[0])]
        settings: Settings = pickle.loads(data)
        return settings


class Reloader:
    """Loads the settings again after SIGHUP, or once a file of theirs has changed and then stayed the same.

    It asks for a file's status by name, and so also sees a rename or a symlink that is swapped.
    """

    def __init__(self, file: Path | None, load: Callable[[], Settings]) -> None:
        self._file = file
        self._load = load
        self._is_requested = False
        self._watched = [file] if file else []
        before = self._status()
        self.settings, self._was_empty = load(), self._is_empty()
        certificate = [each for each in (self.settings.ssl_certfile, self.settings.ssl_keyfile) if each]
        self._watched += certificate
        self._seen = self._loaded = [*before, *map(_status_of, certificate)]

    def request(self) -> None:
        self._is_requested = True

    def poll(self, shared: SharedSettings) -> None:
        """Reloads if that is due, and logs how it went."""
        earlier, self._seen = self._seen, self._status()
        if not self._is_requested and (self._seen != earlier or self._seen == self._loaded):
            return
        self._is_requested = False
        try:
            settings = self._read()
            if self._status() != self._seen:
                # It was written to meanwhile, and a later poll takes it.
                return
            shared.publish(settings)
        except Exception as error:
            log.error("The settings were not reloaded, and stay as they are: %s", error)
        else:
            changed = ", ".join(_changed_names(self.settings, settings))
            log.info("Reloaded the settings. Changed: %s.", changed or "nothing (flags and variables beat the file)")
            self.settings, self._was_empty = settings, self._is_empty()
        self._loaded = self._seen

    def _read(self) -> Settings:
        if self._file and not self._file.is_file():
            raise StartError(f"{self._file} is missing, or is not a regular file")
        if self._is_empty() and not self._was_empty:
            raise StartError(f"{self._file} is empty, as if it were half written")
        return _reloaded(self.settings, self._load())

    def _is_empty(self) -> bool:
        return bool(self._file and self._file.is_file() and not self._file.stat().st_size)

    def _status(self) -> list[object]:
        return [_status_of(file) for file in self._watched]


def _reloaded(running: Settings, wanted: Settings) -> Settings:
    """Takes from `wanted` all that can change without a restart, and logs the names of the rest."""
    check_can_start(wanted)
    if running.has_keys and not wanted.has_keys:
        raise StartError("no key would be left, and only a restart may open the gateway to everyone")
    runs_its_engine = any(each.model or each.demo for each in (running, wanted))
    reloadable = _RELOADABLE if runs_its_engine else _RELOADABLE | _OF_ENGINES
    if not (running.models_with_engines or wanted.models_with_engines):
        reloadable = reloadable | {"models"}
    changes = {name: getattr(wanted, name) for name in _changed_names(running, wanted)}
    if fixed := [name for name in changes if name not in reloadable]:
        log.warning("These settings need a restart, and stay as they are until then: %s.", ", ".join(fixed))
    return running.model_copy(update={name: value for name, value in changes.items() if name in reloadable})


def _changed_names(before: Settings, after: Settings) -> list[str]:
    changed = [name for name, value in after if value != getattr(before, name)]
    # The first model is the default.
    return changed if "models" in changed or list(before.models) == list(after.models) else [*changed, "models"]


def _status_of(file: Path) -> object:
    try:
        status = file.stat()
    except OSError:
        return None
    # A pipe, as in `--config <(…)`, can't be read twice.
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if file.is_file() else None
