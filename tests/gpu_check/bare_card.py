"""The first visible card without gpuyard, by direct calls to the driver, cuBLAS, NVRTC and NVML.

As a program, it runs a kernel, prints "ok", and keeps its context until its input closes.
"""

import ctypes
import os
import sys
import uuid
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p

import numpy as np
from rows import Wrong, compare, require

CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76
CUDA_TYPES = {"float32": 0, "float16": 2}
CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT = 68, -1


class Library:
    """Its functions raise when they fail."""

    def __init__(self, file):
        self._library = ctypes.CDLL(file)

    def __getattr__(self, name):
        function = getattr(self._library, name)

        def call(*arguments):
            result = function(*arguments)
            require(result == 0, f"called directly, {name} gave error {result}")

        return call

    def get(self, kind, name, *arguments):
        """For a function whose first argument takes its result."""
        value = kind()
        getattr(self, name)(byref(value), *arguments)
        return value


class Card:
    def __init__(self):
        os.environ.pop("NVIDIA_TF32_OVERRIDE", None)  # As a worker does.
        self.cuda = Library("libcuda.so.1")
        self.cuda.cuInit(0)
        self.device = self.cuda.get(c_int, "cuDeviceGet", 0)
        major, minor = (
            self.cuda.get(c_int, "cuDeviceGetAttribute", it, self.device).value
            for it in (CAPABILITY_MAJOR, CAPABILITY_MINOR)
        )
        self.architecture = 10 * major + minor

    def uuid(self):
        raw = self.cuda.get(ctypes.c_ubyte * 16, "cuDeviceGetUuid_v2", self.device)
        return str(uuid.UUID(bytes=bytes(raw)))

    def enter_context(self):
        self.cuda.cuCtxSetCurrent(self.cuda.get(c_void_p, "cuDevicePrimaryCtxRetain", self.device))
        self.stream = self.cuda.get(c_void_p, "cuStreamCreate", 1)

    def toolkit_library(self, name, suffix=None):
        """From where a worker would take it."""
        driver = self.cuda.get(c_int, "cuDriverGetVersion").value
        versions = (13, 12) if driver >= 13000 and self.architecture >= 75 else (12,)
        folders = ["", f"{os.environ.get('CUDA_HOME', '')}/lib64", "/usr/local/cuda/lib64"]
        if only := os.environ.get("GPUYARD_CUDA_LIBRARY_DIR"):
            folders = [only]
        for version in [suffix] if suffix else versions:
            for folder in folders:
                try:
                    return Library(os.path.join(folder, f"lib{name}.so.{version}"))
                except OSError:
                    continue
        if suffix is None:
            raise Wrong(f"lib{name}.so was not found")

    def compile(self, source):
        nvrtc, major, minor = self.toolkit_library("nvrtc"), c_int(), c_int()
        nvrtc.nvrtcVersion(byref(major), byref(minor))
        # NVRTC opens this by its bare name, which works anywhere once it is loaded.
        self.toolkit_library("nvrtc-builtins", f"{major.value}.{minor.value}")
        code = nvrtc.get(c_void_p, "nvrtcCreateProgram", source.encode(), b"k.cu", 0, None, None)
        option = f"--gpu-architecture=sm_{self.architecture}".encode()
        nvrtc.nvrtcCompileProgram(code, 1, (ctypes.c_char_p * 1)(option))
        nvrtc.nvrtcGetCUBINSize(code, byref(size := c_size_t()))
        nvrtc.nvrtcGetCUBIN(code, cubin := ctypes.create_string_buffer(size.value))
        return cubin.raw

    def wait(self):
        self.cuda.cuStreamSynchronize(self.stream)

    def allocate(self, size):
        return self.cuda.get(c_uint64, "cuMemAlloc_v2", c_size_t(size))

    def upload(self, array, memory):
        host = c_void_p(array.ctypes.data)
        self.cuda.cuMemcpyHtoDAsync_v2(memory, host, c_size_t(array.nbytes), self.stream)
        self.wait()

    def download(self, memory, shape, dtype):
        array = np.zeros(shape, dtype)
        host = c_void_p(array.ctypes.data)
        self.cuda.cuMemcpyDtoHAsync_v2(host, memory, c_size_t(array.nbytes), self.stream)
        self.wait()
        return array

    def copy(self, to, source, size, times):
        for _ in range(times):
            self.cuda.cuMemcpyDtoDAsync_v2(to, source, c_size_t(size), self.stream)
        self.wait()

    def squarer(self, matrix, result):
        """Gives a function that writes the matrix's square to `result`, some number of times."""
        cublas = self.toolkit_library("cublas")
        handle = cublas.get(c_void_p, "cublasCreate_v2")
        cublas.cublasSetStream_v2(handle, self.stream)
        self.upload(matrix, memory := self.allocate(matrix.nbytes))
        n, kind = c_int64(len(matrix)), CUDA_TYPES[matrix.dtype.name]
        one, zero, factor = byref(c_float(1)), byref(c_float(0)), (memory, kind, n)
        arguments = (handle, 0, 0, n, n, n, one, *factor, *factor, zero, result, kind, n)

        def square(times):
            for _ in range(times):
                cublas.cublasGemmEx_64(*arguments, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT)
            self.wait()

        return square


def used_bytes(card_uuid):
    """All that NVML says is in use on the card. Asking makes no context."""
    nvml, card, memory = Library("libnvidia-ml.so.1"), c_void_p(), (c_uint64 * 3)()
    nvml.nvmlInit_v2()
    nvml.nvmlDeviceGetHandleByUUID(card_uuid.encode(), byref(card))
    nvml.nvmlDeviceGetMemoryInfo(card, memory)
    nvml.nvmlShutdown()
    return memory[2]


def main():
    card = Card()
    card.enter_context()
    cubin = card.compile('extern "C" __global__ void run(int* x) { x[threadIdx.x] *= 3; }')
    module = card.cuda.get(c_void_p, "cuModuleLoadData", cubin)
    kernel = card.cuda.get(c_void_p, "cuModuleGetFunction", module, b"run")
    values = np.arange(1, 257, dtype=np.int32)
    card.upload(values, memory := card.allocate(64 << 20))
    parameters = (c_void_p * 1)(ctypes.addressof(memory))
    card.cuda.cuLaunchKernel(kernel, 1, 1, 1, len(values), 1, 1, 0, card.stream, parameters, None)
    compare("its x", card.download(memory, values.shape, values.dtype), values * 3)
    print("ok", os.getpid(), card.uuid(), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    try:
        main()
    except Wrong as error:
        print(error)
        sys.exit(1)
