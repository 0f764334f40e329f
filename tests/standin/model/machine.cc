#include "model/machine.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <optional>
#include <sstream>

#include "model/report.h"

namespace standin {
namespace {

constexpr int kMaxGpus = 16;
constexpr int kFirstInstance = 100;
constexpr int kMostInstances = 10;

std::vector<std::string> SplitAtCommas(const std::string& text) {
  std::vector<std::string> entries;
  std::istringstream stream(text);
  for (std::string entry; std::getline(stream, entry, ',');) entries.push_back(entry);
  return entries;
}

int64_t ParseSetting(const char* name, const std::string& text) {
  char* end = nullptr;
  const int64_t value = std::strtoll(text.c_str(), &end, 10);
  if (text.empty() || *end != '\0') Die(Format("%s: \"%s\" is not a number", name, text.c_str()));
  return value;
}

std::optional<int> GpuWithUuidPrefix(const std::string& prefix) {
  std::optional<int> found;
  for (const int gpu : AllGpus()) {
    if (!UuidText(gpu).starts_with(prefix)) continue;
    if (found) return std::nullopt;
    found = gpu;
  }
  return found;
}

// Like the driver, this takes leading spaces and a sign, and ignores what follows the digits.
std::optional<int> GpuAtIndex(const std::string& entry, const std::vector<int>& order) {
  char* end = nullptr;
  const int64_t index = std::strtoll(entry.c_str(), &end, 10);
  if (end == entry.c_str() || index < 0 || index >= std::ssize(order)) return std::nullopt;
  return order[index];
}

int ComputeInstancesPerGpuInstance(int card) { return GpuNumber("STANDIN_MIG_SHARING", card, 1); }

// Like a driver before 570: once any instance is visible, the first is all that a process sees.
std::vector<int> AsCudaShows(std::vector<int> gpus) {
  for (const int gpu : gpus) {
    if (IsInstance(gpu)) return {gpu};
    if (const std::vector<int> instances = InstancesOf(gpu); !instances.empty())
      return {instances[0]};
  }
  std::erase_if(gpus, HasMigOn);
  return gpus;
}

}  // namespace

const std::string& StateFolder() {
  static const std::string& folder = *[] {
    const char* value = std::getenv("STANDIN_STATE_DIR");
    if (value == nullptr) Die("STANDIN_STATE_DIR is not set; run under tests/standin/with-gpus");
    return new std::string(value);
  }();
  return folder;
}

std::string Setting(const char* name) {
  if (std::ifstream file(StateFolder() + "/" + name); file) {
    std::string line;
    std::getline(file, line);
    return line;
  }
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int64_t Number(const char* name, int64_t fallback) {
  const std::string text = Setting(name);
  return text.empty() ? fallback : ParseSetting(name, text);
}

std::vector<std::string> GpuSettings(const char* name, int gpu) {
  std::vector<std::string> values;
  for (const std::string& entry : SplitAtCommas(Setting(name))) {
    const size_t colon = entry.find(':');
    if (colon == std::string::npos) {
      values.push_back(entry);
    } else if (ParseSetting(name, entry.substr(0, colon)) == gpu) {
      values.push_back(entry.substr(colon + 1));
    }
  }
  return values;
}

int64_t GpuNumber(const char* name, int gpu, int64_t fallback) {
  const std::vector<std::string> values = GpuSettings(name, gpu);
  return values.empty() ? fallback : ParseSetting(name, values.back());
}

int GpuCount() {
  const int64_t count = Number("STANDIN_GPUS", 0);
  if (count < 0 || count > kMaxGpus) Die(Format("STANDIN_GPUS must be 0 to %d", kMaxGpus));
  return count;
}

std::vector<int> AllGpus() {
  std::vector<int> gpus;
  for (int card = 0; card < GpuCount(); ++card) {
    gpus.push_back(card);
    for (const int instance : InstancesOf(card)) gpus.push_back(instance);
  }
  return gpus;
}

bool IsInstance(int gpu) { return gpu >= kFirstInstance; }
int CardOf(int gpu) { return IsInstance(gpu) ? (gpu - kFirstInstance) / kMostInstances : gpu; }
bool HasMigOn(int card) { return GpuNumber("STANDIN_MIG", card, -1) >= 0; }

std::vector<int> InstancesOf(int card) {
  std::vector<int> instances(
      std::clamp<int64_t>(GpuNumber("STANDIN_MIG", card, 0), 0, kMostInstances));
  std::iota(instances.begin(), instances.end(), kFirstInstance + kMostInstances * card);
  return instances;
}

unsigned GpuInstanceId(int instance) {
  return 7 + instance % kMostInstances / ComputeInstancesPerGpuInstance(CardOf(instance));
}

unsigned ComputeInstanceId(int instance) {
  return instance % kMostInstances % ComputeInstancesPerGpuInstance(CardOf(instance));
}

std::string NameOf(int gpu) {
  return std::string(kGpuName) + (IsInstance(gpu) ? " MIG 1g.2gb" : "");
}
int DriverVersion() { return Number("STANDIN_DRIVER_VERSION", 12090); }
int ComputeCapability(int gpu) { return GpuNumber("STANDIN_COMPUTE_CAPABILITY", CardOf(gpu), 90); }
int ComputeMode(int gpu) { return GpuNumber("STANDIN_COMPUTE_MODE", gpu, 0); }
int64_t MpsServerPid(int gpu) { return GpuNumber("STANDIN_MPS_PID", gpu, 0); }
unsigned PciBus(int gpu) { return 0x1a + 0x0e * CardOf(gpu); }

uint64_t TotalMemory(int gpu) {
  return GpuNumber("STANDIN_MEMORY_MIB", CardOf(gpu), 8192) * kMiB / (IsInstance(gpu) ? 4 : 1);
}

bool ArePeers(int gpu, int other) {
  return gpu != other && !IsInstance(gpu) && gpu / 2 == other / 2;
}

// GPU 1 is a little faster, so that CUDA's default order is not PCI order.
int ClockKilohertz(int gpu) { return gpu == 1 ? 1'995'000 : 1'980'000; }

std::array<unsigned char, 16> Uuid(int gpu) {
  std::array<unsigned char, 16> uuid = {0xa0, 0x5e, 0x71, 0xd4, 0x10, 0x3c, 0x4f, 0x82,
                                        0x9b, 0x67, 0xe1, 0x28, 0xc5, 0x7a, 0x93, 0xf0};
  uuid[0] += gpu == 2 ? 1 : gpu;  // GPUs 1 and 2 share their first four bytes.
  uuid[4] += gpu;
  uuid[15] += gpu;
  if (gpu == 0) uuid[2] = 0;  // Catches code that treats a UUID as a C string.
  return uuid;
}

std::string UuidText(int gpu) {
  const std::array<unsigned char, 16> uuid = Uuid(gpu);
  std::string text = IsInstance(gpu) ? "MIG" : "GPU";
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += Format("%02x", uuid[i]);
  }
  return text;
}

std::vector<int> VisibleGpus() {
  std::vector<int> order(GpuCount());
  std::iota(order.begin(), order.end(), 0);
  const char* ordering = std::getenv("CUDA_DEVICE_ORDER");
  if (ordering == nullptr || std::string(ordering) != "PCI_BUS_ID") {
    std::ranges::stable_sort(order, std::greater(), ClockKilohertz);
  }
  const char* mask = std::getenv("CUDA_VISIBLE_DEVICES");
  if (mask == nullptr) return AsCudaShows(order);

  const auto is_uuid = [](std::string_view it) {
    return it.starts_with("GPU-") || it.starts_with("MIG-");
  };
  const bool by_uuid = is_uuid(mask);
  std::vector<int> visible;
  for (const std::string& entry : SplitAtCommas(mask)) {
    if (by_uuid && !is_uuid(entry)) break;
    const std::optional<int> gpu = by_uuid ? GpuWithUuidPrefix(entry) : GpuAtIndex(entry, order);
    if (!gpu) break;
    if (std::ranges::count(visible, *gpu) > 0) return {};
    visible.push_back(*gpu);
  }
  return AsCudaShows(visible);
}

}  // namespace standin
