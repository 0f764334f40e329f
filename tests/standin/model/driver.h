// The driver's state in one process: contexts, and the handles that belong to them.
//
// Every entry point runs its body through Call, which holds the driver's one lock. A body fails by
// throwing Failure, or by calling Violation when the caller is to blame.
#pragma once

#include <cuda.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "model/report.h"
#include "model/usage.h"

namespace standin {

struct Failure {
  CUresult result;
  std::string violation;  // Empty unless the program under test is at fault.
};

[[noreturn]] inline void Violation(CUresult result, std::string what) {
  throw Failure{result, std::move(what)};
}

inline void Require(bool condition, const std::string& otherwise) {
  if (!condition) Violation(CUDA_ERROR_INVALID_VALUE, otherwise);
}

template <typename T>
T& Output(T* pointer) {
  Require(pointer != nullptr, "a result's pointer is null");
  return *pointer;
}

struct Stream;

// A GPU's primary context. It is active while it has references.
struct Context {
  int gpu = 0;
  int references = 0;
  std::unique_ptr<Tenancy> tenancy;
  std::vector<std::shared_ptr<Stream>> streams;  // The default stream is first.
};

// Something made in a context, which must be destroyed before the context is released.
struct Resource {
  virtual ~Resource() = default;
  virtual std::string Describe() const = 0;
  Context* context = nullptr;
};

struct Driver {
  static Driver& Get();

  std::mutex mutex;
  std::condition_variable_any progress;  // Signalled when stream work finishes.
  int pid = 0;                           // Of the process that called cuInit.
  bool eager = false;
  CUresult sticky_error = CUDA_SUCCESS;
  std::vector<Context> contexts;  // By ordinal.
  // Memory is listed by its address. Other handles are small numbers that are never used twice.
  std::map<uintptr_t, std::shared_ptr<Resource>> resources;
  uintptr_t next_handle = 0x100;
};

CUresult Initialize();

// For calls that still work after a fatal error.
CUresult CallDespiteFault(const char* name, const std::function<void()>& body);
CUresult Call(const char* name, const std::function<void()>& body);

Context& ContextOfDevice(CUdevice ordinal);
void RetainContext(Context& context);
void ReleaseContext(Context& context);

Context*& ThreadContext();
// The calling thread's context, which must be set and active.
Context& CurrentContext();
void RequireCurrent(const Resource& resource);

// Gives the resource to the current context, and returns its handle.
template <typename Handle>
Handle Register(const std::shared_ptr<Resource>& resource) {
  Driver& driver = Driver::Get();
  resource->context = &CurrentContext();
  driver.resources[++driver.next_handle] = resource;
  return reinterpret_cast<Handle>(driver.next_handle);
}

inline void Unregister(const void* handle) {
  Driver::Get().resources.erase(reinterpret_cast<uintptr_t>(handle));
}

template <typename T>
std::shared_ptr<T> FindInAnyContext(const void* handle) {
  CurrentContext();
  const auto& resources = Driver::Get().resources;
  const auto entry = resources.find(reinterpret_cast<uintptr_t>(handle));
  auto found = entry == resources.end() ? nullptr : std::dynamic_pointer_cast<T>(entry->second);
  if (!found) {
    Violation(CUDA_ERROR_INVALID_HANDLE,
              Format("%s %p was destroyed or never made", T::kKind, handle));
  }
  return found;
}

template <typename T>
std::shared_ptr<T> Find(const void* handle) {
  std::shared_ptr<T> found = FindInAnyContext<T>(handle);
  RequireCurrent(*found);
  return found;
}

}  // namespace standin
