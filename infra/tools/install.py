"""Install the tools of pins.ini.

Each environment lives in the user's cache under a name made from its pins, so that clones share it.
It counts as installed once its marker exists, which is written last.
"""

from __future__ import annotations

import argparse
import configparser
import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from elf import stripped

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "coracle" / "tools"
# conda's and Lambda's names for each kind of machine. One that names no system is Linux.
MACHINES = {
    "x86_64": ("linux-64", "x86_64"),
    "aarch64": ("linux-aarch64", "arm64"),
    "darwin-x86_64": ("osx-64", "x86_64"),
    "darwin-arm64": ("osx-arm64", "arm64"),
}
LAMBDA_MACHINES = {"x86_64": "x86_64", "arm64": "aarch64"}
# The sections of pins.ini whose programs are in the Lambda layer and the release archive.
LAYER_SECTIONS = ["renderers", "helm3"]
# Programs that have another name in their package.
PACKAGED_AS = {"helm3": "helm"}


class InstallError(Exception):
    pass


@dataclass(frozen=True)
class Environment:
    name: str
    machine: str
    conda: list[str]
    pip: list[str]
    programs: list[str]

    @classmethod
    def pinned(cls, name: str, machine: str) -> Environment:
        section = read_pins()[name]
        conda, pip, programs = (section.get(key, "").split() for key in ("conda", "pip", "programs"))
        return cls(name, machine, conda, pip, programs)

    @property
    def prefix(self) -> Path:
        # A venv works only with the interpreter that made it.
        python = [sys.base_prefix, platform.python_version()] if self.pip else []
        key = hashlib.sha256("\n".join([self.machine, *self.conda, *self.pip, *python]).encode()).hexdigest()
        return CACHE / f"{self.name}-{key[:16]}"

    def path_of(self, program: str) -> Path:
        if program == "aws-lambda-rie":
            python = f"python{sys.version_info.major}.{sys.version_info.minor}"
            emulator = f"aws-lambda-rie-{MACHINES[self.machine][1]}"
            return self.prefix / "lib" / python / "site-packages/samcli/local/rapid" / emulator
        return self.prefix / "bin" / PACKAGED_AS.get(program, program)

    def missing(self) -> list[str]:
        return [program for program in self.programs if not self.path_of(program).exists()]

    def ensure(self) -> None:
        CACHE.mkdir(parents=True, exist_ok=True)
        marker = self.prefix / ".installed"
        with self.prefix.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if marker.exists() and not self.missing():
                return
            sys.stderr.write(f"installing {' '.join(self.conda + self.pip)}\n")
            # Neither kind of environment can be moved, so it is built in place, over whatever was left.
            if self.prefix.exists():
                shutil.rmtree(self.prefix)
            self.prefix.mkdir()
            self.install()
            if missing := self.missing():
                raise InstallError(f"the packages of [{self.name}] do not hold {', '.join(missing)}")
            for program in self.programs:
                # Wheels do not keep the mode of data files, such as the emulator.
                if not os.access(self.path_of(program), os.X_OK):
                    self.path_of(program).chmod(0o755)
            marker.touch()

    def install(self) -> None:
        if self.pip:
            run(sys.executable, "-m", "venv", self.prefix)
            run(self.path_of("python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *self.pip)
        else:
            bootstrap = Environment.pinned("bootstrap", this_machine())
            bootstrap.ensure()
            subdir = MACHINES[self.machine][0]
            run(bootstrap.path_of("python"), HERE / "conda_install.py", self.prefix, subdir, *self.conda)


def this_machine() -> str:
    system, processor = platform.system().lower(), platform.machine()
    machine = processor if system == "linux" else f"{system}-{processor}"
    if machine not in MACHINES:
        raise InstallError(f"the tools need Linux or macOS on x86_64 or arm64, and this is {system} on {processor}")
    return machine


def read_pins() -> configparser.ConfigParser:
    pins = configparser.ConfigParser()
    pins.read_string((HERE / "pins.ini").read_text())
    return pins


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise InstallError(f"`{shlex.join(map(str, command))}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def expose(target: Path, link: Path) -> None:
    """Replace `link` in one step, since running tests may be using it."""
    draft = link.with_name(f".{link.name}.{os.getpid()}")
    draft.unlink(missing_ok=True)
    if link.name == "python":
        # Python would not find its venv through a symbolic link.
        draft.write_text(f'#!/bin/sh\nexec {shlex.quote(str(target))} "$@"\n')
        draft.chmod(0o755)
    else:
        draft.symlink_to(target)
    draft.replace(link)


def bin_of(directory: Path) -> Path:
    (directory / "bin").mkdir(parents=True, exist_ok=True)
    return directory / "bin"


def install_tools(bin_dir: Path, names: list[str]) -> None:
    def install(name: str) -> None:
        environment = Environment.pinned(name, this_machine())
        environment.ensure()
        for program in environment.programs:
            expose(environment.path_of(program), bin_dir / program)

    names = names or [
        name for name, section in read_pins().items() if "programs" in section and not section.getboolean("optional")
    ]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(install, names))


def install_renderers(bin_dir: Path, machine: str) -> None:
    for name in LAYER_SECTIONS:
        environment = Environment.pinned(name, machine)
        environment.ensure()
        for program in environment.programs:
            # The layer shares Lambda's 250 MiB with the function and with the user's plugins.
            (bin_dir / program).write_bytes(stripped(environment.path_of(program).read_bytes()))
            (bin_dir / program).chmod(0o755)


def run_with(name: str, command: list[str]) -> None:
    environment = Environment.pinned(name, this_machine())
    environment.ensure()
    path = os.pathsep.join([str(environment.prefix / "bin"), *os.get_exec_path()])
    os.execvpe(command[0], command, {**os.environ, "PATH": path})


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Install the pinned tools.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    tools = verbs.add_parser("tools", help="link tools into DIRECTORY/bin")
    tools.add_argument("directory", type=Path)
    tools.add_argument("sections", nargs="*", help="of pins.ini; by default, all with programs that are not optional")
    layer = verbs.add_parser("layer", help="copy the renderers for Lambda, stripped, into DIRECTORY/bin")
    layer.add_argument("directory", type=Path)
    layer.add_argument("architecture", choices=LAMBDA_MACHINES)
    runner = verbs.add_parser("run", help="run a command with a section's environment first on its PATH")
    runner.add_argument("section")
    runner.add_argument("command", nargs=argparse.REMAINDER)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    try:
        if arguments.verb == "tools":
            install_tools(bin_of(arguments.directory), arguments.sections)
        elif arguments.verb == "layer":
            install_renderers(bin_of(arguments.directory), LAMBDA_MACHINES[arguments.architecture])
        else:
            run_with(arguments.section, arguments.command)
    except InstallError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
