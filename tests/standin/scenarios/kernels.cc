// Scenarios about generated kernels.
#include <iostream>
#include <iterator>
#include <numeric>

#include "scenarios/gpu.h"

namespace {

// Doubles floats, four at a time.
constexpr char kDouble[] = R"(
struct alignas(16) Four { float v[4]; };
struct Params { const Four* in; Four* out; long long count; };
__device__ __forceinline__ float Twice(float x) { return x * __umulhi(0x80000000u, 4u); }
extern "C" __global__ void run(Params p) {
  const Four* __restrict__ in = p.in;
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < p.count;
       i += gridDim.x * blockDim.x) {
    Four four = in[i];
#pragma unroll
    for (int j = 0; j < 4; ++j) four.v[j] = Twice(four.v[j]);
    p.out[i] = four;
  }
})";

struct Params {
  CUdeviceptr in, out;
  long long count;
};

// Sums each block's values, by shuffles within warps and shared memory between them.
constexpr char kSum[] = R"(
template <typename T> __device__ T WarpSum(T value) {
  for (int step = 16; step > 0; step /= 2) value += __shfl_down_sync(~0u, value, step);
  return value;
}
template <typename T> __device__ T BlockSum(T value, bool barrier, unsigned warps) {
  __shared__ T partial[32];
  value = WarpSum(value);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  if (barrier) __syncthreads();
  return threadIdx.x < 32 ? WarpSum(threadIdx.x < warps ? partial[threadIdx.x] : 0) : 0;
}
extern "C" __global__ void run(const float* in, float* out, bool barrier, unsigned warps) {
  extern __shared__ float tile[];
  __shared__ float sum;
  tile[threadIdx.x] = in[blockIdx.x * blockDim.x + threadIdx.x];
  __syncthreads();
  const float total = BlockSum(tile[blockDim.x - 1 - threadIdx.x], barrier, warps);
  if (threadIdx.x == 0) sum = total;
  __syncthreads();
  if (threadIdx.x == 40) out[blockIdx.x] = sum;
})";

std::vector<float> Iota(size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

void DoubleFour(Gpu& gpu, const std::string& cubin, CUdeviceptr in) {
  const CUdeviceptr out = gpu.Allocate(4);
  gpu.Launch(gpu.Load(cubin), {2}, {32}, Params{in, out, 1});
  Expect(gpu.Download(out, 4), {0, 2, 4, 6});
}

void KernelWait(bool bug) {
  Gpu gpu;
  const CUdeviceptr data = gpu.Upload(Iota(4));
  Check(cuStreamSynchronize(gpu.stream));
  CUstream reader = gpu.NewStream();
  gpu.Launch(gpu.Load(Compile(kDouble)), {1}, {1}, Params{data, data, 1});
  if (!bug) Check(cuStreamWaitEvent(reader, gpu.Record(gpu.stream), 0));
  Expect(gpu.Download(data, 4, reader), {0, 2, 4, 6});
}

void Overrun(size_t floats, bool bug) {
  Gpu gpu;
  const CUdeviceptr out = gpu.Allocate(floats);
  const Params params = {gpu.Upload(Iota(floats + 4)), out, static_cast<int>(floats / 4 + bug)};
  gpu.Launch(gpu.Load(Compile(kDouble)), {2}, {3}, params);
  Expect(gpu.Download(out + 4 * (floats - 1), 1), {2.0F * (floats - 1)});
}

void Alignment(bool bug) {
  Gpu gpu;
  DoubleFour(gpu, Compile(kDouble), gpu.Upload({9, 9, 9, 9, 0, 1, 2, 3}) + (bug ? 4 : 16));
}

void HostPointer(bool bug) {
  Gpu gpu;
  const std::vector<float> values = Iota(4);
  DoubleFour(gpu, Compile(kDouble),
             bug ? reinterpret_cast<CUdeviceptr>(values.data()) : gpu.Upload(values));
}

void ForeignPointer(bool bug) {
  Gpu other(1);
  const CUdeviceptr foreign = other.Upload(Iota(4));
  Check(cuStreamSynchronize(other.stream));
  Gpu gpu(0);
  const CUdeviceptr own = gpu.Allocate(4);
  Check(cuMemcpyDtoDAsync(own, foreign, 16, gpu.stream));
  DoubleFour(gpu, Compile(kDouble), bug ? foreign : own);
}

void Architecture(bool bug) {
  Gpu gpu;
  DoubleFour(gpu, Compile(kDouble, bug ? 80 : 90), gpu.Upload(Iota(4)));
}

void HostOnlySource(bool bug) {
  Gpu gpu;
  DoubleFour(gpu, Compile((bug ? "#include <cstdint>" : "") + std::string(kDouble)),
             gpu.Upload(Iota(4)));
}

void Sum(bool barrier, unsigned warps) {
  Gpu gpu;
  const CUdeviceptr out = gpu.Allocate(2);
  gpu.Launch(gpu.Load(Compile(kSum)), {2}, {96}, gpu.Upload(Iota(192)), out, barrier, warps);
  Expect(gpu.Download(out, 2), {4560, 13776});
}

void Grid(bool bug) {
  constexpr char kSource[] = R"(
    extern "C" __global__ void run(char unused, float* out, double base) {
      const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
      const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
      const unsigned i = block * blockDim.x * blockDim.y * blockDim.z + thread;
      out[i] = fabs(base - i);
    })";
  Gpu gpu;
  const CUdeviceptr out = gpu.Allocate(720);
  gpu.Launch(gpu.Load(Compile(kSource)), {2, bug ? 65536U : 3U, 4}, {5, 2, 3}, 'x', out, 0.0);
  Expect(gpu.Download(out, 720), Iota(720));
}

void RunCubinFromInput(bool /*bug*/) {
  Gpu gpu;
  const std::string cubin(std::istreambuf_iterator<char>(std::cin), {});
  DoubleFour(gpu, cubin, gpu.Upload(Iota(4)));
}

}  // namespace

Scenarios KernelScenarios() {
  return {{"kernel-wait", KernelWait},
          {"kernel-overrun", [](bool bug) { Overrun(64, bug); }},
          {"kernel-overrun-into-padding", [](bool bug) { Overrun(8, bug); }},
          {"kernel-alignment", Alignment},
          {"kernel-host-pointer", HostPointer},
          {"kernel-foreign-pointer", ForeignPointer},
          {"kernel-architecture", Architecture},
          {"kernel-source", HostOnlySource},
          {"kernel-barrier", [](bool bug) { Sum(/*barrier=*/!bug, /*warps=*/3); }},
          {"kernel-fresh-shared", [](bool bug) { Sum(/*barrier=*/true, /*warps=*/bug ? 32 : 3); }},
          {"kernel-grid", Grid},
          {"print-cubin", [](bool) { std::cout << Compile(kDouble); }},
          {"run-cubin", RunCubinFromInput}};
}
