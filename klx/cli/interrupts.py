"""End the command on Ctrl-C, or on the SIGTERM with which a scheduler pre-empts it.

KeyboardInterrupt alone will not do. Imports and gc callbacks swallow it, and Python runs no handler
while the main thread is inside XLA. So a watchdog thread receives the signal and ends the process.
Only a block with work to save gets a KeyboardInterrupt, and a moment in which to unwind.
"""

import atexit
import contextlib
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

STATUS = 130
_SECONDS_TO_UNWIND = 1.2
# Wipe a progress bar, and show the cursor that it hid.
_RESET_TERMINAL = b"\r\x1b[2K\x1b[?25h"

_signalled = False
_raised = False
# Set while a block that unwinds is running.
_exit_message = ""
_exiting = threading.RLock()


def install() -> None:
    """Take over both signals for the rest of the process."""
    # A shell starts a background job with Ctrl-C ignored, and so it should stay.
    is_ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    numbers = [signal.SIGTERM] if is_ignored else [signal.SIGTERM, signal.SIGINT]
    for number in numbers:
        signal.signal(number, _handle)
        # Python drops its handlers as it shuts down, when the command has already done its work.
        atexit.register(signal.signal, number, signal.SIG_IGN)
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    sys.unraisablehook = _on_unraisable
    threading.Thread(target=_watch, args=(reader, numbers), name="watchdog", daemon=True).start()


@contextlib.contextmanager
def unwinding(message: str) -> Iterator[None]:
    """Let a signal unwind this block, so that it saves its work, and then print `message`."""
    global _exit_message
    _exit_message = message
    try:
        yield
    finally:
        if _signalled:
            _exit()
        _exit_message = ""


def _handle(number: int, frame: FrameType | None) -> None:
    global _signalled, _raised
    _signalled = True
    if not _exit_message:
        _exit()
    # A second exception would cut the saving short, and a compiled module may abort on one.
    if not _raised and not _is_importing(frame):
        _raised = True
        raise KeyboardInterrupt


def _is_importing(frame: FrameType | None) -> bool:
    while frame and "importlib._bootstrap" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None


def _on_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    """Note that a finaliser swallowed the KeyboardInterrupt, so that it is raised again."""
    global _raised
    if not _signalled:
        sys.__unraisablehook__(unraisable)
    elif unraisable.exc_type is KeyboardInterrupt:
        _raised = False


def _watch(reader: socket.socket, numbers: list[signal.Signals]) -> None:
    """Wait for a signal, repeat it until the main thread unwinds, and exit by the deadline."""
    global _signalled
    while (number := reader.recv(1)[0]) not in numbers:
        pass
    _signalled, deadline = True, time.monotonic() + _SECONDS_TO_UNWIND
    try:
        while _exit_message and time.monotonic() < deadline:
            time.sleep(0.05)
            if not _raised:
                _send_to_self(number)
    finally:
        _exit()


def _send_to_self(number: int) -> None:
    # On Windows, `os.kill` ends the process. Elsewhere, only it wakes a main thread that waits.
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:
        os.kill(os.getpid(), number)


def _exit() -> None:
    """Exit at once: an orderly exit would wait for compiled loops, and for a cluster."""
    global _exit_message
    try:
        # If nothing has imported it, nothing has been written.
        if files := sys.modules.get("klx._files"):
            files.abandon_drafts()
        # Second, because the main thread may come here with the drafts' lock in hand.
        _exiting.acquire()
        message, _exit_message = _exit_message, ""
        # Python's own stream may be locked by the thread that was interrupted.
        os.write(2, _RESET_TERMINAL * os.isatty(2) + (message and f"{message}\n").encode())
    finally:
        os._exit(STATUS)
