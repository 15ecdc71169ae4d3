"""A llama-server of the gateway's own: started for a model, restarted if it dies, stopped with the gateway."""

import asyncio
import contextlib
import ctypes
import logging
import os
import re
import secrets
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

from gateway.config import Settings
from gateway.core.errors import GatewayError, StartError
from gateway.engines.timeouts import Timeouts
from gateway.engines.transport import Transport

log = logging.getLogger(__name__)

_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?")
_INSTALL = (
    "Install llama.cpp with `brew install llama.cpp` or `conda install -c conda-forge llama.cpp`, or from "
    "https://github.com/ggml-org/llama.cpp/releases; or give the program's path with --llama-server."
)
_ESCAPE_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_DOWNLOAD_BAR = re.compile(r"(Downloading \S+).* (\d+%)")
_PR_SET_PDEATHSIG = 1
_PROGRESS_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 30


class LocalServer:
    """Runs llama-server as a child process, on a loopback port and with a key that only the gateway knows."""

    def __init__(self, settings: Settings) -> None:
        program = shutil.which(os.path.expanduser(settings.llama_server))
        if program is None:
            raise StartError(f"{settings.llama_server} was not found. {_INSTALL}")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        # Other users of the machine, and web pages, could reach the port.
        self._key = secrets.token_urlsafe(24)
        self.engine = settings.engine_at(f"http://127.0.0.1:{port}").model_copy(update={"backend_key": self._key})
        context = ["--ctx-size", str(settings.context_length)] if settings.context_length else []
        self._command = [program, *_model_arguments(settings.model or ""), *context, *settings.llama_arg]
        self._command += ["--host", "127.0.0.1", "--port", str(port)]
        self._loaded = False
        self._unfinished = b""
        self._last_line = ""

    async def supervise(self) -> None:
        """Raises StartError if the model never loads; later deaths are answered with a restart."""
        pause, has_worked = 1, False
        while True:
            code = await self._run_once()
            if not (has_worked or self._loaded):
                raise StartError(f"llama-server ended with status {code} before the model was loaded; see its output.")
            has_worked = True
            pause = 1 if self._loaded else min(2 * pause, _LONGEST_PAUSE_SECONDS)
            log.warning("llama-server ended with status %d; restarting it in %d s.", code, pause)
            await asyncio.sleep(pause)

    async def _run_once(self) -> int:
        self._loaded = False
        # It draws its download bar only on a terminal.
        screen, terminal = os.openpty()
        loop = asyncio.get_running_loop()
        loop.add_reader(screen, self._relay, screen)
        loading = asyncio.create_task(self._await_loaded())
        process = None
        try:
            process = await asyncio.create_subprocess_exec(
                *self._command,
                env={**os.environ, "LLAMA_API_KEY": self._key},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=terminal,
                stderr=terminal,
                # Ctrl-C must reach the gateway first, so that open replies can finish.
                start_new_session=True,
                preexec_fn=_die_with_parent if sys.platform == "linux" else None,
            )
            code = await process.wait()
            # Its last lines say why it ended.
            await asyncio.sleep(0.1)
            return code
        except OSError as error:
            raise StartError(f"{self._command[0]} can't be run: {error}") from None
        finally:
            loading.cancel()
            if process and process.returncode is None:
                process.kill()
                await process.wait()
            loop.remove_reader(screen)
            os.close(screen)
            os.close(terminal)

    def _relay(self, screen: int) -> None:
        *lines, self._unfinished = re.split(rb"[\r\n]", self._unfinished + os.read(screen, 2**16))
        for raw in lines:
            # Once it serves requests, its log may quote them.
            if self._loaded:
                return
            line = _ESCAPE_CODE.sub("", raw.decode(errors="replace")).rstrip()
            self._loaded = line.endswith("all slots are idle")
            if bar := _DOWNLOAD_BAR.fullmatch(line):
                line = f"{bar[1]}: {bar[2]}"
            if line and line != self._last_line:
                self._last_line = line
                print(line, file=sys.stderr, flush=True)

    async def _await_loaded(self) -> None:
        started = reported = time.monotonic()
        async with contextlib.aclosing(Transport(self.engine.url, Timeouts(), self._key)) as transport:
            while not self._loaded:
                await asyncio.sleep(0.2)
                with contextlib.suppress(GatewayError):
                    self._loaded = await transport.ask("/health") is not None
                if time.monotonic() - reported >= _PROGRESS_SECONDS:
                    reported = time.monotonic()
                    log.info("llama-server is still fetching or loading the model (%d s).", reported - started)


def _model_arguments(model: str) -> list[str]:
    path = Path(model).expanduser()
    if path.is_file():
        return ["--model", str(path.resolve()), "--alias", path.stem.replace(",", "-")]
    if _REPOSITORY.fullmatch(model) and not model.lower().endswith(".gguf") and not path.exists():
        return ["--hf-repo", model]
    raise StartError(f"model {model!r} is neither a GGUF file nor a repository such as ggml-org/gpt-oss-20b-GGUF")


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
