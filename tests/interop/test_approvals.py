"""Held calls that ask the client's own user, and an hour of ordinary work under the config from `init`."""

import itertools
import json
import re
import subprocess

from harness import FILESYSTEM, GIT, GUARD, MEMORY, PYTHON_SERVER, SDKS, Case, agent, child, text

ASKS = "[approval]\napprove_all_mutating = true\nask_client = true\n"


class Approvals(Case):
    def test_each_client_asks_its_user_and_only_a_yes_runs_the_call(self):
        for front, sdk in itertools.product(["serve", "stdio"], SDKS):
            with self.variant(front=front, sdk=sdk):
                config = self.config(agent() + ASKS + child(PYTHON_SERVER))
                client = self.connect(sdk, self.through(front, config))
                self.assertEqual(client.stateless, sdk.mode == "auto")
                client.user_says("cancel")
                for action in ["accept", "decline", "cancel"]:
                    client.user_says(action)
                    self.assert_refused(client.call("test_simple_text"), "pending_approval")
                    self.assertEqual(len(self.command(config, "pending")), 1)
                self.assertEqual({call["status"] for call in self.command(config, "audit", "list")}, {"pending_approval"})

                client.user_says("accept", "once")
                self.assertFalse(client.call("test_simple_text").get("isError"))
                self.assertEqual(len(client.user_says("accept", "no")), 1)
                self.assert_refused(client.call("test_simple_text"), "approval_rejected")

                for answer in ["once", "tool"]:
                    client.user_says("accept", answer)
                    if client.stateless:
                        own = client.call("test_input_required_result_elicitation")
                    else:
                        own = client.call("test_elicitation", message="Who?")
                    self.assertIn("Elicited", text(own))
                    self.assertEqual(len(client.user_says("cancel")), 1)

    def test_an_hour_of_work_asks_three_times(self):
        project = self.folder / "project"
        files = [project / folder / f"{n}.txt" for n, folder in enumerate(["src", "src/deep", "tests", "docs", "."] * 2)]
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("old\n")

        def run(*command):
            return subprocess.check_output(command, cwd=project, stderr=self.log, text=True)

        commands = {"files": [*FILESYSTEM, str(self.folder)], "git": GIT, "memory": MEMORY}
        servers = {name: {"command": command[0], "args": command[1:]} for name, command in commands.items()}
        servers["memory"]["env"] = {"MEMORY_FILE_PATH": str(self.folder / "memory.json")}
        (project / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
        run("git", "init")
        run(GUARD, "init", "--from", ".mcp.json")
        run(GUARD, *re.search(r"tools trust --set \w+", run(GUARD, "tools", "scan"))[0].split())
        run(GUARD, "integrate", "claude-code", "--apply", ".mcp.json")
        entries = json.loads((project / ".mcp.json").read_text())["mcpServers"]
        disk, git, memory = [
            self.connect_alone(SDKS[0], {"command": entry["command"], "args": entry["args"], "cwd": str(project)})
            for entry in entries.values()
        ]
        for client, answer in [(disk, "project"), (git, "server"), (memory, "server")]:
            client.user_says("accept", answer)

        def work(client, tool, **arguments):
            result = client.call(tool, **arguments)
            self.assertFalse(result.get("isError"), result)

        for half in [files[:5], files[5:]]:
            for file in half:
                work(disk, "read_text_file", path=str(file))
                work(disk, "edit_file", path=str(file), edits=[{"oldText": "old", "newText": "new"}])
            work(disk, "write_file", path=str(project / "NOTES.md"), content=str(half))
            work(git, "git_status", repo_path=str(project))
            work(git, "git_add", repo_path=str(project), files=[str(file.relative_to(project)) for file in half])
            work(git, "git_commit", repo_path=str(project), message="Some work")
            work(memory, "create_entities", entities=[{"name": half[0].name, "entityType": "file", "observations": []}])
            work(memory, "add_observations", observations=[{"entityName": half[0].name, "contents": ["edited"]}])
        forms = [client.user_says("decline") for client in [disk, git, memory]]
        self.assertEqual([len(shown) for shown in forms], [1, 1, 1])
        self.assertIn(f"edit_file\npath: {files[0]}\nin short: edits[0]: - old + new\nedits[0]:\n  - old\n  + new\n", forms[0][0]["message"])
        self.assertEqual(({file.read_text() for file in files}, run("git", "rev-list", "--count", "HEAD")), ({"new\n"}, "2\n"))

        (project / "src/link").symlink_to(self.folder)
        disk.user_says("accept", "no")
        for path in [self.folder / "outside.txt", project / "src/link/outside.txt", project / ".mcp.json"]:
            self.assert_refused(disk.call("write_file", path=str(path), content="changed"), "approval_rejected")
            self.assertFalse(path.exists() and path.read_text() == "changed")
        self.assertEqual(len(json.loads(run(GUARD, "grants", "list", "--json"))), 3)

    def test_a_grant_follows_a_server_whose_root_is_not_the_folder_that_it_runs_in(self):
        root = self.folder / "root"
        (root / "src").mkdir(parents=True)
        (root / ".mcp.json").write_text("{}")
        (root / "src/link").symlink_to("../.mcp.json")
        config = self.config(agent() + ASKS + child([*FILESYSTEM, str(root)]))
        client = self.connect(SDKS[0], self.through("stdio", config))
        client.user_says("decline")
        ticket = self.assert_refused(client.call("write_file", path=str(root / "src/a"), content=""), "pending_approval")["ticket"]
        self.command(config, "approve", ticket, "--for", "5m", "--path", "src/**")
        for path in [str(root / "src/a"), "src/b"]:
            self.assertFalse(client.call("write_file", path=path, content="").get("isError"))
        for path in [str(root / "src/link"), "src/link"]:
            self.assert_refused(client.call("write_file", path=path, content="changed"), "pending_approval")
        self.assertEqual((root / ".mcp.json").read_text(), "{}")

    def connect_alone(self, sdk, target):
        """A driver has one client at a time."""
        self.drivers.clear()
        return self.connect(sdk, target)
