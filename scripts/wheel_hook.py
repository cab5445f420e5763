"""Builds the command and the drop-in libraries, and puts them in the wheel."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CargoHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        profile = os.environ.get("ANYWARP_CARGO_PROFILE", "release")
        command = ["cargo", "build", "--locked", "--workspace", f"--profile={profile}"]
        command.append("--message-format=json-render-diagnostics")
        for message in map(
            json.loads, subprocess.check_output(command, cwd=self.root).splitlines()
        ):
            if message["reason"] != "compiler-artifact":
                continue
            if program := message["executable"]:
                build_data["shared_scripts"][program] = Path(program).name
            elif message["target"]["kind"] == ["cdylib"]:
                # In lib/ itself, they would hide NVIDIA's from the environment's other programs.
                library = message["filenames"][0]
                build_data["shared_data"][library] = f"lib/anywarp/{Path(library).name}"
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data |= {"tag": f"py3-none-{platform}", "pure_python": False}
