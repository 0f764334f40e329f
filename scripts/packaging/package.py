"""Builds the relocatable archive and, where there is dpkg-deb, the .deb."""

import argparse
import datetime
import gzip
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import manuals
import programs

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
COMMANDS = ("gpuyard", "gpuyard-server")
WORKERS = ("gpuyard-worker", "gpuyard-onnx-worker")
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def fill_tree(tree: Path, built: Path, version: str) -> None:
    libraries = programs.collect(tree, [built / name for name in COMMANDS + WORKERS])
    share, today = tree / "share", datetime.date.today().isoformat()
    programs.write_licences(share / "doc/gpuyard/third-party", libraries)
    shutil.copy(built / "web-page-licences.txt", share / "doc/gpuyard/third-party")
    shutil.copy(ROOT / "LICENSE", share / "doc/gpuyard/copyright")
    for name in ("README.md", "CHANGELOG.md"):
        shutil.copy(ROOT / name, share / "doc/gpuyard")
    for name in ("docs", "examples", "proto/gpuyard/v1"):
        leave_out = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, share / "doc/gpuyard" / name, ignore=leave_out)
    for name in ("prometheus", "slurm", "systemd"):
        shutil.copytree(DEPLOY / name, share / "gpuyard" / name)
    shutil.copy(DEPLOY / "server.toml", share / "gpuyard")
    for name in COMMANDS:
        program = manuals.read_help(tree / "bin" / name)
        for command in program.walk():
            page = gzip.compress(manuals.man_page(command, version, today).encode(), mtime=0)
            write(share / f"man/man1/{'-'.join(command.words)}.1.gz", page)
        write(
            share / "bash-completion/completions" / name, manuals.bash_completion(program).encode()
        )
        write(share / f"zsh/vendor-completions/_{name}", manuals.zsh_completion(program).encode())


def lay_out_deb(root: Path, tree: Path, version: str) -> None:
    """Moves the tree there. Its libraries stay apart from the system's."""
    for folder in ("usr/bin", "usr/lib"):
        (root / folder).mkdir(parents=True)
    (tree / "share").rename(root / "usr/share")
    tree.rename(root / "usr/lib/gpuyard")
    for name in COMMANDS:
        (root / "usr/bin" / name).symlink_to(f"../lib/gpuyard/bin/{name}")
    write(root / "etc/gpuyard/server.toml", (DEPLOY / "server.toml").read_bytes())
    shutil.copytree(DEPLOY / "systemd", root / "lib/systemd/system")
    control = (
        (DEPLOY / "debian/control")
        .read_text()
        .format(
            version=version,
            architecture=ARCHITECTURES[platform.machine()],
            kibibytes=sum(file.lstat().st_size for file in root.rglob("*")) >> 10,
        )
    )
    shutil.copytree(DEPLOY / "debian", root / "DEBIAN")
    write(root / "DEBIAN/control", control.encode())
    write(root / "DEBIAN/conffiles", b"/etc/gpuyard/server.toml\n")


def open_to_all(folder: Path) -> None:
    """Whatever the checkout's modes are."""
    subprocess.run(["chmod", "-R", "u=rwX,go=rX,g-s", folder], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("built", type=Path, help="the folder with the programs")
    parser.add_argument("output", type=Path)
    parser.add_argument("--quick", action="store_true", help="compress nothing")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output(
        [arguments.built / "gpuyard", "--version"], text=True
    ).split()[1]
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch) / f"gpuyard-{version}"
        fill_tree(tree, arguments.built, version)
        open_to_all(tree)
        suffix = "tar" if arguments.quick else "tar.xz"
        archive = arguments.output / f"{tree.name}-linux-{platform.machine()}.{suffix}"
        tar = ["tar", "--create", "--auto-compress", "--owner=0", "--group=0", f"--file={archive}"]
        environment = {**os.environ, "XZ_OPT": "--threads=0"}
        subprocess.run([*tar, f"--directory={scratch}", tree.name], check=True, env=environment)
        print(archive)
        if shutil.which("dpkg-deb") is None:
            print("There is no .deb, since dpkg-deb is not installed.")
            return
        root = Path(scratch) / "deb"
        lay_out_deb(root, tree, version)
        open_to_all(root)
        deb = arguments.output / f"gpuyard_{version}_{ARCHITECTURES[platform.machine()]}.deb"
        flags = ["--root-owner-group", "-Znone" if arguments.quick else "-Zxz"]
        subprocess.run(
            ["dpkg-deb", *flags, "--build", root, deb], check=True, stdout=subprocess.DEVNULL
        )
        print(deb)


if __name__ == "__main__":
    main()
