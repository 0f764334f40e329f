#include "model/driver.h"

#include <algorithm>

#include "model/kernel_runner.h"
#include "model/machine.h"
#include "model/memory.h"
#include "model/streams.h"

namespace standin {

Driver& Driver::Get() {
  static Driver& driver = *new Driver;  // Other threads may still be in a call at exit.
  return driver;
}

CUresult Initialize() {
  while (Number("STANDIN_HANG_INIT", 0) != 0) usleep(50'000);
  Driver& driver = Driver::Get();
  const std::lock_guard lock(driver.mutex);
  if (driver.pid != 0) return driver.pid == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
  if (const int64_t result = Number("STANDIN_INIT_RESULT", 0)) return static_cast<CUresult>(result);

  const std::string schedule = Setting("STANDIN_SCHEDULE");
  driver.eager = schedule == "eager";
  if (!driver.eager && !schedule.empty() && schedule != "lazy") {
    Die("STANDIN_SCHEDULE must be lazy or eager");
  }
  for (const int gpu : VisibleGpus()) driver.contexts.push_back({.gpu = gpu});
  if (driver.contexts.empty()) return CUDA_ERROR_NO_DEVICE;
  CatchMemoryFaults(DeviceAddressBase(), kDeviceAddressBytes);
  driver.pid = getpid();
  return CUDA_SUCCESS;
}

CUresult CallDespiteFault(const char* name, const std::function<void()>& body) {
  Driver& driver = Driver::Get();
  const std::lock_guard lock(driver.mutex);
  try {
    if (driver.pid != getpid()) {
      Violation(CUDA_ERROR_NOT_INITIALIZED,
                driver.pid == 0 ? "cuInit has not succeeded" : "the process forked after cuInit");
    }
    body();
    return CUDA_SUCCESS;
  } catch (const Failure& failure) {
    if (!failure.violation.empty()) ReportViolation(name, failure.violation);
    return failure.result;
  }
}

CUresult Call(const char* name, const std::function<void()>& body) {
  return CallDespiteFault(name, [&] {
    if (const CUresult error = Driver::Get().sticky_error) throw Failure{error};
    body();
  });
}

Context& ContextOfDevice(CUdevice ordinal) {
  std::vector<Context>& contexts = Driver::Get().contexts;
  if (ordinal < 0 || ordinal >= std::ssize(contexts)) throw Failure{CUDA_ERROR_INVALID_DEVICE};
  return contexts[ordinal];
}

void RetainContext(Context& context) {
  if (context.references == 0) {
    const int gpu = context.gpu;
    if (const int64_t result = GpuNumber("STANDIN_CONTEXT_RESULT", gpu, 0)) {
      throw Failure{static_cast<CUresult>(result)};
    }
    const int mode = ComputeMode(gpu);
    const bool taken = mode == CU_COMPUTEMODE_EXCLUSIVE_PROCESS && MpsServerPid(gpu) == 0 &&
                       !std::ranges::all_of(ReadUsage(gpu).holders, &Holder::graphics);
    if (mode == CU_COMPUTEMODE_PROHIBITED || taken) {
      throw Failure{CUDA_ERROR_DEVICE_UNAVAILABLE};
    }
    context.tenancy = Tenancy::Begin(gpu, GpuNumber("STANDIN_CONTEXT_MIB", gpu, 64) * kMiB);
    if (!context.tenancy) throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
    context.streams = {std::make_shared<Stream>()};
    context.streams.front()->context = &context;
  }
  ++context.references;
}

void ReleaseContext(Context& context) {
  if (context.references == 0) Violation(CUDA_ERROR_INVALID_CONTEXT, "it was not retained");
  if (--context.references > 0) return;

  Driver& driver = Driver::Get();
  std::string leaks;
  std::erase_if(driver.resources, [&](const auto& entry) {
    if (entry.second->context != &context) return false;
    leaks += (leaks.empty() ? "" : ", ") + entry.second->Describe();
    return true;
  });
  AbandonWork(context);
  context.tenancy.reset();
  // After a fatal error nothing can be freed, so nothing counts as a leak.
  if (!leaks.empty() && driver.sticky_error == CUDA_SUCCESS) {
    Violation(CUDA_ERROR_ILLEGAL_STATE, "leaked " + leaks);
  }
}

Context*& ThreadContext() {
  thread_local Context* context = nullptr;
  return context;
}

Context& CurrentContext() {
  Context* context = ThreadContext();
  if (context == nullptr) Violation(CUDA_ERROR_INVALID_CONTEXT, "this thread has no context");
  if (context->references == 0) {
    Violation(CUDA_ERROR_CONTEXT_IS_DESTROYED, "this thread's context has been released");
  }
  return *context;
}

void RequireCurrent(const Resource& resource) {
  const Context& current = CurrentContext();
  if (resource.context == &current) return;
  Violation(CUDA_ERROR_INVALID_CONTEXT,
            Format("wrong context: %s belongs to GPU %d, but GPU %d is current",
                   resource.Describe().c_str(), resource.context->gpu, current.gpu));
}

}  // namespace standin
