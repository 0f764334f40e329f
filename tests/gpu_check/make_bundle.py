"""Packs the GPU check with every library that it takes from .conda/.

python tests/gpu_check/make_bundle.py BIN_DIR ARCHIVE

An xz file may be several streams, one after another. So each large library is a stream of its own,
which is compressed hard once, and kept for later runs beside BIN_DIR.
"""

import hashlib
import lzma
import os
import platform
import shutil
import site
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
sys.path.insert(0, str(ROOT / "scripts/packaging"))
from programs import ENVIRONMENT, collect  # noqa: E402

LIMIT_MIB = 40
LARGE_BYTES = 500_000
# Not gpuyard-onnx-worker: ONNX Runtime's CUDA provider alone is ten times the limit.
PROGRAMS = ("gpuyard", "gpuyard-server", "gpuyard-worker", "conformance_tests")


def drop_locale_tables(lib):
    """SQLite links to ICU, but reads its 30 MiB of tables only for SQL that names a locale."""
    compiler = ENVIRONMENT / f"bin/{platform.machine()}-conda-linux-gnu-gcc"
    for tables in lib.glob("libicudata.so.*"):
        source = f"const char icudt{tables.suffix[1:]}_dat[256] = {{0}};"
        command = [compiler, "-shared", "-nostdlib", "-xc", "-", "-o", tables]
        subprocess.run(command, input=source, text=True, check=True)


def fill(bundle, programs):
    collect(bundle, [programs / name for name in PROGRAMS])
    drop_locale_tables(bundle / "lib")
    shutil.copy(HERE / "run", bundle)
    skip = shutil.ignore_patterns("__pycache__", "test_*", "make_bundle.py", "run")
    shutil.copytree(HERE, bundle / "python", ignore=skip)
    shutil.copytree(ROOT / "client/python/src/gpuyard", bundle / "python/gpuyard", ignore=skip)
    for name in ("peers/programs.py", "peers/systems.py", "zoo.py"):
        shutil.copy(ROOT / "tests/bench" / name, bundle / "python")
    # For a machine that has NumPy and grpcio, but not these.
    for package in ("google/protobuf", "tqdm"):
        source = Path(site.getsitepackages()[0], package)
        shutil.copytree(source, bundle / "spare" / package, ignore=skip)


def tar_member(file, top, mtime):
    header = tarfile.TarInfo(str(file.relative_to(top)))
    content = file.read_bytes()
    header.size, header.mode, header.mtime = len(content), file.stat().st_mode & 0o777, mtime
    return header.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE)


def compress(data, preset):
    filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": preset}]
    return lzma.compress(data, filters=filters)


def compress_once(data, cache):
    kept = cache / hashlib.sha256(data).hexdigest()
    if not kept.exists():
        partial = kept.with_suffix(f".{os.getpid()}")
        partial.write_bytes(compress(data, 6))
        partial.rename(kept)
    return kept.read_bytes()


def main(programs, archive):
    cache = programs.parent / "gpu-check-cache"
    cache.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as top, ThreadPoolExecutor(os.cpu_count()) as threads:
        fill(Path(top, "gpuyard-gpu-check"), programs)
        files = sorted(it for it in Path(top).rglob("*") if it.is_file())
        large = [it for it in files if it.parent.name == "lib" and it.stat().st_size > LARGE_BYTES]
        streams = [threads.submit(compress_once, tar_member(it, top, 0), cache) for it in large]
        rest = [tar_member(it, top, int(it.stat().st_mtime)) for it in files if it not in large]
        last = compress(b"".join(rest) + bytes(2 * tarfile.BLOCKSIZE), 1)
        archive.write_bytes(b"".join(it.result() for it in streams) + last)
    mib = archive.stat().st_size / 2**20
    print(f"{archive}: {mib:.1f} MiB")
    if mib >= LIMIT_MIB:
        sys.exit(f"the archive must stay under {LIMIT_MIB} MiB")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
