"""The five-minute path of docs/proxy.md, with an official client and a real terminal."""

import json
import os
import pty
import re
import select
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor

from harness import FILESYSTEM, GUARD, SDKS, Case, text


class FirstSteps(Case):
    def test_a_clients_config_is_guarded_and_its_calls_are_answered_from_a_second_terminal(self):
        client_config, note = self.folder / ".mcp.json", self.folder / "notes.txt"
        server = {"command": FILESYSTEM[0], "args": [FILESYSTEM[1], "."]}
        client_config.write_text(json.dumps({"mcpServers": {"files": server}}))
        self.type("init --from .mcp.json")
        self.type(re.search(r"tools trust --set \w+", self.type("tools scan"))[0])
        self.type("integrate claude-code --apply .mcp.json")
        entry = json.loads(client_config.read_text())["mcpServers"]["files"]
        client = self.connect(SDKS[0], {"command": entry["command"], "args": entry["args"]})
        client.user_says("decline")
        agent = self.stack.enter_context(ThreadPoolExecutor())
        terminal = self.terminal("pending --watch", columns=80)

        call = agent.submit(client.call, "write_file", path="notes.txt", content="\x1b[2J\u202egone")
        shown = read_until(terminal, "s = skip: ")
        self.assertIn(r"\u{1b}[2J\u{202e}gone", shown)
        self.assertIn("\a", shown)
        os.write(terminal, b"n not that\n")
        self.assert_refused(call.result(), "approval_rejected")
        self.assertIn("not that", text(call.result()))

        call = agent.submit(client.call, "write_file", path="notes.txt", content="Call Ana back.")
        read_until(terminal, "s = skip: ")
        self.assertFalse(note.exists())
        os.write(terminal, b"y\n")
        self.assertFalse(call.result().get("isError"), call.result())
        self.assertEqual(note.read_text(), "Call Ana back.")

        oldest = json.loads(self.type("audit list --json"))[-1]["id"]
        for columns in [60, 80, 120]:
            # The id stays in one piece, to be copied.
            read_until(self.terminal("audit list", columns), oldest)

    def type(self, line):
        return subprocess.check_output([GUARD, *line.split()], cwd=self.folder, stderr=self.log, text=True)

    def terminal(self, line, columns):
        screen, device = pty.openpty()
        for end in [screen, device]:
            self.stack.callback(os.close, end)
        termios.tcsetwinsize(device, (24, columns))
        self.spawn([GUARD, *line.split()], self.stack, cwd=self.folder, stdin=device, stdout=device, stderr=device)
        return screen


def read_until(screen, words):
    shown = b""
    while words.encode() not in shown:
        assert select.select([screen], [], [], 60)[0], f"the terminal never showed {words!r}:\n{shown.decode()}"
        shown += os.read(screen, 4096)
    return shown.decode()
