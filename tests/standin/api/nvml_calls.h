// What libnvidia-ml's entry points share.
#pragma once

#include <nvml.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <functional>
#include <string>
#include <thread>

#include "model/machine.h"

namespace standin {

inline constexpr std::chrono::milliseconds kPollTime{10};

inline std::atomic<int> users = 0;

inline nvmlReturn_t CopyText(const std::string& text, char* to, unsigned capacity) {
  if (to == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  if (text.size() >= capacity) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::snprintf(to, capacity, "%s", text.c_str());
  return NVML_SUCCESS;
}

template <typename T, typename Value>
nvmlReturn_t Give(T* to, const Value& value) {
  if (to == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  *to = static_cast<T>(value);
  return NVML_SUCCESS;
}

inline nvmlDevice_t HandleOf(int gpu) { return reinterpret_cast<nvmlDevice_t>(uintptr_t{1} + gpu); }

inline bool IsMissing(const char* reading, int gpu) {
  return std::ranges::count(GpuSettings("STANDIN_NVML_MISSING", gpu), reading) > 0;
}

// `reading` is the name by which STANDIN_NVML_MISSING takes it away.
inline nvmlReturn_t Read(nvmlDevice_t device, const char* reading,
                         const std::function<nvmlReturn_t(int gpu)>& read) {
  if (users == 0) return NVML_ERROR_UNINITIALIZED;
  const auto gpu = static_cast<int>(reinterpret_cast<uintptr_t>(device) - 1);
  if (std::ranges::count(AllGpus(), gpu) == 0) return NVML_ERROR_INVALID_ARGUMENT;
  while (GpuNumber("STANDIN_NVML_HANG", CardOf(gpu), 0) != 0)
    std::this_thread::sleep_for(kPollTime);
  if (const int64_t result = GpuNumber("STANDIN_NVML_RESULT", CardOf(gpu), 0)) {
    return static_cast<nvmlReturn_t>(result);
  }
  return IsMissing(reading, gpu) ? NVML_ERROR_NOT_SUPPORTED : read(gpu);
}

// For what only a card has, and a MIG instance does not.
inline nvmlReturn_t ReadCard(nvmlDevice_t device, const char* reading,
                             const std::function<nvmlReturn_t(int gpu)>& read) {
  return Read(device, reading,
              [&](int gpu) { return IsInstance(gpu) ? NVML_ERROR_INVALID_ARGUMENT : read(gpu); });
}

}  // namespace standin
