"""Copies programs, with every library that they take from .conda/, so that they run anywhere.

python scripts/packaging/programs.py FOLDER PROGRAM...
"""

import json
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

ENVIRONMENT = (Path(__file__).parents[2] / ".conda").resolve()
STRIP = ENVIRONMENT / f"bin/{platform.machine()}-conda-linux-gnu-strip"
# The others come stripped.
UNSTRIPPED = ("libstdc++", "libgfortran", "libgomp")


def libraries_of(files: list[Path]) -> dict[str, Path]:
    listing = subprocess.check_output(["ldd", *files], text=True)
    found = {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (/.*) \(", listing)}
    return {name: path for name, path in found.items() if path.is_relative_to(ENVIRONMENT)}


def collect(folder: Path, programs: list[Path]) -> list[Path]:
    """Fills folder/bin and folder/lib, and gives the libraries' sources."""
    libraries = libraries_of(programs)
    if any(name.startswith("libonnxruntime") for name in libraries):
        # It opens these itself, if it was built for CUDA.
        providers = list(ENVIRONMENT.glob("lib/libonnxruntime_providers_*.so"))
        providers += ENVIRONMENT.glob("lib/libcudnn*.so.9")
        libraries |= {it.name: it.resolve() for it in providers}
        libraries |= libraries_of([*programs, *providers])
    for part in ("bin", "lib"):
        (folder / part).mkdir(parents=True)
    # Libraries look for their settings in the environment, whose path may be anyone's elsewhere.
    prefix = bytes(ENVIRONMENT)
    for name, source in libraries.items():
        content = source.read_bytes().replace(prefix, b"/usr".rjust(len(prefix), b"/"))
        (folder / "lib" / name).write_bytes(content)
    copies = [shutil.copy(program, folder / "bin") for program in programs]
    heavy = [folder / "lib" / name for name in libraries if name.startswith(UNSTRIPPED)]
    subprocess.run([STRIP, *copies, *heavy], check=True)
    patch = [str(ENVIRONMENT / "bin/patchelf"), "--force-rpath", "--set-rpath", "$ORIGIN/../lib"]
    subprocess.run([*patch, *copies], check=True)
    return list(libraries.values())


def write_licences(folder: Path, libraries: list[Path]) -> None:
    """Lists the packages that the libraries came from, each with its own licence files."""
    wanted = {str(library.relative_to(ENVIRONMENT)) for library in libraries}
    folder.mkdir(parents=True)
    lines = []
    for record in sorted(ENVIRONMENT.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if wanted.isdisjoint(package["files"]):
            continue
        lines.append(f"{package['name']} {package['version']}: {package['license']}\n")
        texts = Path(package["link"]["source"]) / "info/licenses"
        if texts.is_dir():
            shutil.copytree(texts, folder / package["name"])
    (folder / "README").write_text(
        "lib/ holds these packages, from conda-forge:\n\n" + "".join(lines)
    )


if __name__ == "__main__":
    collect(Path(sys.argv[1]), [Path(word) for word in sys.argv[2:]])
