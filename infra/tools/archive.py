"""Pack a built `coracle` for this machine, with the renderers, completions, stack and Terraform modules."""

from __future__ import annotations

import argparse
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from install import HERE, LAYER_SECTIONS, InstallError, bin_of, install_renderers, read_pins, this_machine
from package_stack import copy_stack, sha256_of

COMPLETIONS = {"bash": "coracle.bash", "zsh": "_coracle", "fish": "coracle.fish"}
README = """\
Link bin/coracle into a folder on your PATH. It finds the other programs, and stack/, from its real file.

`coracle install --cluster NAME` deploys stack/ to your AWS account. The modules in terraform/ do the same.

The other programs are conda-forge's builds ({pins}), stripped, and have their own licences:

helm       Apache-2.0  https://github.com/helm/helm
helm3      Apache-2.0  https://github.com/helm/helm
kustomize  Apache-2.0  https://github.com/kubernetes-sigs/kustomize
sops       MPL-2.0     https://github.com/getsops/sops
"""


def ask(binary: Path, *words: str) -> str:
    return subprocess.run([binary, *words], stdout=subprocess.PIPE, text=True, check=True, timeout=60).stdout


def lay_out(binary: Path, version: str, stack: Path, root: Path) -> None:
    if (packaged := copy_stack(stack, root / "stack").get("version")) != version:
        raise InstallError(f"{stack} holds version {packaged}, and {binary} is {version}; build both from one commit")
    shutil.copy(binary, bin_of(root) / "coracle")
    install_renderers(bin_of(root), this_machine())
    # This follows the link to cluster-access.yaml, and leaves behind what a run of Terraform wrote.
    shutil.copytree(HERE.parent / "terraform", root / "terraform", ignore=shutil.ignore_patterns(".*", "*.tfstate*"))
    (root / "completions").mkdir()
    for shell, name in COMPLETIONS.items():
        (root / "completions" / name).write_text(ask(binary, "completions", shell))
    pins = [pin for name in LAYER_SECTIONS for pin in read_pins()[name]["conda"].split()]
    (root / "README").write_text(README.format(pins=", ".join(pins)))


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry


def pack(binary: Path, stack: Path, directory: Path, compression: int) -> Path:
    version = ask(binary, "--version").split()[-1]
    # As `uname` names them, so that a script can choose its archive.
    name = f"coracle-{version}-{platform.system().lower()}-{platform.machine()}"
    archive = directory / f"{name}.tar.gz"
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as root:
        lay_out(binary, version, stack, Path(root))
        with tarfile.open(archive, "w:gz", compresslevel=compression) as tar:
            tar.add(root, name, filter=anonymous)
    (directory / f"{archive.name}.sha256").write_text(f"{sha256_of(archive)}  {archive.name}\n")
    return archive


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stack", type=Path, required=True, help="the directory that package_stack.py wrote")
    parser.add_argument("binary", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("compression", type=int, choices=range(10))
    arguments = parser.parse_args()
    try:
        print(pack(arguments.binary.resolve(), arguments.stack, arguments.directory, arguments.compression))
    except (InstallError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
