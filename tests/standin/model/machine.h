// The modelled machine: its GPUs, and the STANDIN_* settings that README.md lists.
// A `gpu` is always an index in PCI order, which is NVML's; CUDA's ordinals are not.
// A MIG instance is a `gpu` too, numbered 100 + 10 * its card + its place on that card.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace standin {

inline constexpr uint64_t kMiB = 1 << 20;
inline constexpr char kGpuName[] = "Stand-in GPU";

// The folder through which the processes of one machine see each other.
const std::string& StateFolder();

// A setting's value, or "" if it has none. A file of that name in the state folder beats the
// environment, so that a test can change the machine under a running program.
std::string Setting(const char* name);
int64_t Number(const char* name, int64_t fallback);

// For settings of the form "VALUE" (every GPU) or "GPU:VALUE,GPU:VALUE".
std::vector<std::string> GpuSettings(const char* name, int gpu);
int64_t GpuNumber(const char* name, int gpu, int64_t fallback);

int GpuCount();
// Each card, followed by its instances.
std::vector<int> AllGpus();
bool IsInstance(int gpu);
int CardOf(int gpu);
bool HasMigOn(int card);
std::vector<int> InstancesOf(int card);
unsigned GpuInstanceId(int instance);
unsigned ComputeInstanceId(int instance);

std::string NameOf(int gpu);
int DriverVersion();
int ComputeCapability(int gpu);  // 90 for 9.0
int ComputeMode(int gpu);
int64_t MpsServerPid(int gpu);  // 0 if there is none.
int ClockKilohertz(int gpu);
uint64_t TotalMemory(int gpu);
bool ArePeers(int gpu, int other);
std::array<unsigned char, 16> Uuid(int gpu);
std::string UuidText(int gpu);
unsigned PciBus(int gpu);

// The GPU behind each CUDA ordinal, by CUDA_DEVICE_ORDER and CUDA_VISIBLE_DEVICES.
std::vector<int> VisibleGpus();

}  // namespace standin
