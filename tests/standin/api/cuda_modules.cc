// libcuda: modules and kernel launches.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstring>

#include "model/cubin.h"
#include "model/kernel_runner.h"
#include "model/machine.h"
#include "model/streams.h"

using namespace standin;

namespace {

struct Module : Resource {
  static constexpr char kKind[] = "module";
  std::string Describe() const override { return "a module"; }

  Cubin cubin;
  void* library = nullptr;
  bool has_barriers = false;
  std::map<std::string, CUfunction> functions;
};

struct Function : Resource {
  static constexpr char kKind[] = "function";
  std::string Describe() const override { return "kernel " + name; }

  std::string name;
  const KernelEntry* entry = nullptr;
  std::shared_ptr<Module> module;
};

// A parameter's bytes, aligned for any type.
struct alignas(64) Line {
  uintptr_t words[8];
};
using Parameter = std::vector<Line>;

const KernelEntry* FindEntry(void* library, const std::string& name) {
  return static_cast<const KernelEntry*>(dlsym(library, ("standin_kernel_" + name).c_str()));
}

// Code runs on later minor versions of its architecture, and on no other major one.
bool CanRun(int architecture, int capability) {
  return architecture / 10 == capability / 10 && architecture <= capability;
}

void CheckShape(const KernelLaunch& launch) {
  const auto within = [](Index3 size, Index3 most) {
    return size.x - 1 < most.x && size.y - 1 < most.y && size.z - 1 < most.z;
  };
  const Index3 grid = launch.grid_size;
  const Index3 block = launch.block_size;
  Require(within(grid, {0x7fffffff, 65535, 65535}),
          Format("no GPU runs a grid of (%u, %u, %u)", grid.x, grid.y, grid.z));
  Require(within(block, {1024, 1024, 64}) && block.x * block.y * block.z <= 1024,
          Format("no GPU runs a block of (%u, %u, %u)", block.x, block.y, block.z));
  Require(launch.dynamic_shared_bytes <= 48 << 10, "more than 48 KiB of dynamic shared memory");
}

bool IsPageableMemory(uintptr_t word) {
  static const uintptr_t page = sysconf(_SC_PAGESIZE);
  unsigned char resident = 0;
  // Programs' memory lies above this. Below, a large integer may match ASan's shadow memory.
  constexpr int kLowestAddressBit = 45;
  return word >> kLowestAddressBit != 0 && word - DeviceAddressBase() >= kDeviceAddressBytes &&
         mincore(reinterpret_cast<void*>(word / page * page), page, &resident) == 0;
}

// Parameters have no types here, so any word that points into memory is taken for a pointer. What
// the kernel may use is redirected to its bytes, and the rest faults if it is followed.
void Redirect(uintptr_t& word, std::vector<Access>& accesses) {
  const std::shared_ptr<Block> block = BlockAround(word);
  if (!block) {
    if (IsPageableMemory(word)) word = DeviceAddressBase();
  } else if (block->kind != Block::Kind::kDevice || block->context == &CurrentContext()) {
    accesses.push_back({.block = block, .address = word});
    word = reinterpret_cast<uintptr_t>(block->Bytes(word));
  }
}

Parameter TakeParameter(const void* value, size_t size, std::vector<Access>& accesses) {
  Require(value != nullptr, "a parameter's pointer is null");
  Parameter parameter((size + sizeof(Line) - 1) / sizeof(Line));
  std::memcpy(parameter.data(), value, size);
  for (Line& line : parameter) {
    for (uintptr_t& word : line.words) Redirect(word, accesses);
  }
  return parameter;
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return Call(__func__, [&] {
    const int capability = ComputeCapability(CurrentContext().gpu);
    Require(image != nullptr, "the image is null");
    const std::optional<Cubin> cubin = Cubin::Parse(image);
    if (!cubin) throw Failure{CUDA_ERROR_INVALID_IMAGE};
    if (!CanRun(cubin->architecture, capability)) throw Failure{CUDA_ERROR_NO_BINARY_FOR_GPU};
    auto module = std::make_shared<Module>();
    module->cubin = *cubin;
    module->library = LoadOnHost(*cubin, Effort::kQuickToCompile);
    module->has_barriers = cubin->source.find("_sync") != std::string::npos;
    Output(handle) = Register<CUmodule>(module);
  });
}

CUresult cuModuleGetFunction(CUfunction* handle, CUmodule module_handle, const char* name) {
  return Call(__func__, [&] {
    Require(name != nullptr, "the name is null");
    auto function = std::make_shared<Function>();
    function->name = name;
    function->module = Find<Module>(module_handle);
    function->entry = FindEntry(function->module->library, name);
    if (function->entry == nullptr) throw Failure{CUDA_ERROR_NOT_FOUND};
    CUfunction& known = function->module->functions[name];
    if (known == nullptr) known = Register<CUfunction>(function);
    Output(handle) = known;
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return Call(__func__, [&] {
    const auto module = Find<Module>(handle);
    RequireIdle(*module);
    for (const auto& [name, function] : module->functions) Unregister(function);
    Unregister(handle);
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream_handle, void** values, void** extra) {
  return Call(__func__, [&] {
    const auto function = Find<Function>(handle);
    const auto stream = FindStream(stream_handle);
    const KernelEntry& entry = *function->entry;
    const auto optimize = [function] {
      return FindEntry(LoadOnHost(function->module->cubin, Effort::kQuickToRun), function->name);
    };
    const KernelLaunch launch = {.entry = &entry,
                                 .optimize = optimize,
                                 .has_barriers = function->module->has_barriers,
                                 .grid_size = {grid_x, grid_y, grid_z},
                                 .block_size = {block_x, block_y, block_z},
                                 .dynamic_shared_bytes = shared_bytes};
    CheckShape(launch);
    Require(extra == nullptr, "parameters in `extra` are not modelled");
    Require(values != nullptr || entry.parameter_count == 0, "the parameters are missing");

    Work work{.name = function->Describe(), .code = function->module};
    auto parameters = std::make_shared<std::vector<Parameter>>();
    for (int i = 0; i < entry.parameter_count; ++i) {
      parameters->push_back(TakeParameter(values[i], entry.parameter_sizes[i], work.accesses));
    }
    work.run = [launch, parameters, gpu = stream->context->gpu] {
      std::vector<void*> pointers;
      for (Parameter& parameter : *parameters) pointers.push_back(parameter.data());
      const Traffic traffic = RunKernel(launch, pointers.data());
      if (!CountsBytes()) return;
      Count(gpu, &Totals::bytes_read, traffic.bytes_read);
      Count(gpu, &Totals::bytes_written, traffic.bytes_written);
      Count(gpu, &Totals::loads, traffic.loads);
    };
    Launch(stream, &Totals::kernels, std::move(work));
  });
}
