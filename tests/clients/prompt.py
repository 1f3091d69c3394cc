"""Types at the prompt that the arguments start, and prints what it showed."""

import fcntl
import os
import pty
import signal
import struct
import sys
import termios

signal.alarm(20)
child, terminal = pty.fork()
if child == 0:
    os.execve(sys.argv[1], sys.argv[1:], {**os.environ, "TERM": "xterm"})
fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 40, 200, 0, 0))
screen = b""
for awaited, typed in [(b"> ", b"likers "), (b"CURSOR", b"post 1\r"), (b"(integer)", b"")]:
    while awaited not in screen:
        shown = os.read(terminal, 1 << 16)
        screen += shown
        # It asks where the cursor is if it starts before the window has a size.
        os.write(terminal, b"\x1b[1;200R" * shown.count(b"\x1b[6n"))
    os.write(terminal, typed)
screen += os.read(terminal, 1 << 16) if b"100000" not in screen else b""
os.kill(child, signal.SIGKILL)
print(screen.decode(errors="replace"))
