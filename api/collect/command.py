"""The `command` provider: any program, with the input on stdin and the response on stdout."""

import json
import os
import selectors
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from evidence_ledger.records import limits
from evidence_ledger.records.errors import InvalidInput, quoted
from evidence_ledger.records.runs import Cause
from evidence_ledger.records.strict_json import Json, JsonObject

from . import secrecy
from .provider import Access, Failure, Provider, Question, Reply

_SHELL_WORDS = {"|", "||", "&&", ";", "<", ">", ">>", "2>", "2>&1"}
_MESSAGES = "messages"
_STDERR_BYTES = 64_000
_POLL_SECONDS = 0.05


class Command(Provider):
    def __init__(self, settings: Mapping[str, Json], access: Access | None = None) -> None:
        super().__init__(settings, access)
        if not settings.get("command"):
            raise InvalidInput("invalid_settings", "Name the program: --command 'python model.py'.")
        self._arguments = _arguments(settings["command"])
        for name in self.access.variables:
            if name not in os.environ:
                raise InvalidInput(
                    "invalid_settings",
                    f"--env takes a variable's name, and {quoted(name.partition('=')[0])} "
                    f"{'was given a value' if '=' in name else 'is not set'}.",
                )
        self._passed = {name: os.environ[name] for name in self.access.variables}
        self._secrets = [v for name, v in self._passed.items() if secrecy.names_secret(name)]
        self._running: set[subprocess.Popen[bytes]] = set()
        self._closed = False

    @classmethod
    def cannot_carry(cls, settings: Mapping[str, Json], question: Question) -> str | None:
        if settings.get("stdin") == _MESSAGES:
            return None
        return (
            "it reads one text, and so no conversation or image. If the program reads "
            f'{{"messages": […]}} as JSON, say so with the setting stdin={_MESSAGES}.'
        )

    def request(self, question: Question) -> JsonObject:
        *prompt, user = question.messages
        if self.settings.get("stdin") == _MESSAGES:
            whole = json.dumps({"messages": question.messages}, ensure_ascii=False)
            prompt, user = [], {"content": whole}
        return {
            "command": self.settings["command"],
            "variables": sorted(self._passed),
            "prompt": prompt[0]["content"] if prompt else "",
            "stdin": user["content"],
        }

    def send(self, request: JsonObject, timeout: float) -> Reply:
        with TemporaryDirectory(prefix="evidence-ledger-", ignore_cleanup_errors=True) as scratch:
            process = self._start(Path(scratch), request)
            self._running.add(process)
            try:
                stdout, stderr = self._output(process, time.monotonic() + timeout)
                status = process.poll()
            finally:
                with process:
                    _end_group(process)
                self._running.discard(process)
        said = secrecy.scrubbed(stderr, self._secrets).decode(errors="replace")
        if len(stdout) > limits.RESPONSE_BYTES:
            raise Failure(Cause.TOO_LARGE, "The command wrote more than 1 MiB.")
        if status == 0:
            return Reply(stdout, json.dumps({"exit_status": 0, "stderr": said}).encode())
        wrote = secrecy.scrubbed(stdout, self._secrets)[:_STDERR_BYTES].decode(errors="replace")
        output = (f" stderr: {said.strip()}" if said else "") + (wrote and f"\nstdout: {wrote}")
        if status is None:
            raise Failure(Cause.TIMEOUT, f"The command was ended after {timeout:.3g} s.{output}")
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        raise Failure(Cause.PROVIDER_ERROR, f"The command ended with {ending}.{output}")

    def close(self) -> None:
        self._closed = True
        for process in list(self._running):
            _end_group(process)

    def _start(self, scratch: Path, request: JsonObject) -> subprocess.Popen[bytes]:
        (scratch / "work").mkdir()
        (scratch / "home").mkdir()
        (scratch / "prompt.md").write_bytes(request["prompt"].encode())
        (scratch / "stdin").write_bytes(request["stdin"].encode())
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LANG": "C.UTF-8",
            "HOME": str(scratch / "home"),
            "TMPDIR": str(scratch / "home"),
            "EVIDENCE_LEDGER_PROMPT_FILE": str(scratch / "prompt.md"),
            "EVIDENCE_LEDGER_SETTINGS": json.dumps(self.settings),
        }
        try:
            with (scratch / "stdin").open("rb") as stdin:
                return subprocess.Popen(
                    self._arguments,
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    cwd=scratch / "work",
                    env=environment | self._passed,
                    start_new_session=True,
                )
        except OSError as error:
            detail = f"The command cannot be started: {error.strerror}."
            raise Failure(Cause.PROVIDER_ERROR, detail, fatal=True) from None

    def _output(self, process: subprocess.Popen[bytes], deadline: float) -> tuple[bytes, bytes]:
        """Read until the program ends, writes too much, or is out of time."""
        stdout, stderr = bytearray(), bytearray()
        assert process.stdout
        assert process.stderr
        with selectors.DefaultSelector() as pipes:
            pipes.register(process.stdout, selectors.EVENT_READ, stdout)
            pipes.register(process.stderr, selectors.EVENT_READ, stderr)
            while time.monotonic() < deadline and len(stdout) <= limits.RESPONSE_BYTES:
                # A child that it left behind may hold the pipes open.
                ended = process.poll() is not None
                if ended or self._closed:
                    _end_group(process)
                ready = pipes.select(_POLL_SECONDS) if pipes.get_map() else []
                if ended and not ready:
                    break
                for pipe, _ in ready:
                    if chunk := os.read(pipe.fd, 65536):
                        pipe.data.extend(chunk)
                    else:
                        pipes.unregister(pipe.fileobj)
                del stderr[:-_STDERR_BYTES]
                if not pipes.get_map():
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
        return bytes(stdout), bytes(stderr)


def _end_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _arguments(command: str) -> list[str]:
    """A command's words, with whole paths for files, since it runs in another directory."""
    try:
        program, *words = shlex.split(command)
    except ValueError as error:
        raise InvalidInput("invalid_settings", f"The command cannot be read: {error}.") from None
    # With its quotes left on, a word that the user quoted is not taken for an operator.
    with suppress(ValueError):
        for word in _SHELL_WORDS.intersection(shlex.split(command, posix=False)):
            raise InvalidInput(
                "invalid_settings",
                f"The command runs without a shell, so {word} would be an argument. "
                "Put it in a script, or in sh -c '…'.",
            )
    found = shutil.which(os.path.expanduser(program))
    if found is None:
        raise InvalidInput(
            "invalid_settings",
            f"The program {quoted(program, 200)} is not found, or is not executable.",
        )
    return [os.path.abspath(found), *map(_anchored, words)]


def _anchored(word: str) -> str:
    is_file = ("." in word or "/" in word) and os.path.isfile(word)
    return os.path.abspath(word) if is_file else word
