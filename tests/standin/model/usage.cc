#include "model/usage.h"

#include <algorithm>

#include "model/machine.h"

namespace standin {
namespace {

// This file holds the GPU's totals, and its lock guards the files of the GPU's contexts.
std::string GpuPath(int gpu) { return StateFolder() + "/gpu" + std::to_string(gpu); }

std::string ContextPath(int gpu, int64_t serial) {
  return GpuPath(gpu) + ".context" + std::to_string(serial);
}

Usage ReadUsage(int gpu, const LockedFile& gpu_file) {
  Usage usage{.totals = gpu_file.Read<Totals>()};
  if (const uint64_t outside = GpuNumber("STANDIN_OUTSIDE_MIB", gpu, 0) * kMiB; outside > 0) {
    usage.holders.push_back({.pid = GpuNumber("STANDIN_OUTSIDE_PID", gpu, 1), .bytes = outside});
  }
  if (const uint64_t display = GpuNumber("STANDIN_DISPLAY_MIB", gpu, 0) * kMiB; display > 0) {
    usage.holders.push_back({Number("STANDIN_DISPLAY_PID", 2), display, /*graphics=*/true});
  }
  for (int64_t serial = 0; serial < usage.totals.contexts; ++serial) {
    const int fd = open(ContextPath(gpu, serial).c_str(), O_RDONLY | O_CLOEXEC);
    if (fd < 0) continue;
    const bool alive = flock(fd, LOCK_SH | LOCK_NB) != 0;
    if (Holder holder; alive && read(fd, &holder, sizeof holder) == sizeof holder) {
      usage.holders.push_back(holder);
    }
    close(fd);
  }
  for (const Holder& holder : usage.holders) usage.used_bytes += holder.bytes;
  const uint64_t total = TotalMemory(gpu);
  usage.used_bytes = std::min(usage.used_bytes, total);
  usage.free_bytes = total - usage.used_bytes;
  return usage;
}

}  // namespace

Usage ReadUsage(int gpu) { return ReadUsage(gpu, LockedFile(GpuPath(gpu))); }

bool CountsBytes() {
  static const bool counts = Number("STANDIN_COUNT_BYTES", 0) != 0;
  return counts;
}

Totals Count(int gpu, int64_t Totals::* counter, int64_t amount) {
  const LockedFile gpu_file(GpuPath(gpu));
  auto totals = gpu_file.Read<Totals>();
  totals.*counter += amount;
  gpu_file.Write(totals);
  return totals;
}

Tenancy::Tenancy(int gpu, int64_t serial)
    : gpu_(gpu), file_(ContextPath(gpu, serial)), holder_{.pid = getpid()} {}

std::unique_ptr<Tenancy> Tenancy::Begin(int gpu, uint64_t bytes) {
  const LockedFile gpu_file(GpuPath(gpu));
  Usage usage = ReadUsage(gpu, gpu_file);
  if (bytes > usage.free_bytes) return nullptr;
  auto tenancy = std::make_unique<Tenancy>(gpu, usage.totals.contexts++);
  tenancy->holder_.bytes = bytes;
  tenancy->file_.Write(tenancy->holder_);
  gpu_file.Write(usage.totals);
  return tenancy;
}

bool Tenancy::Take(uint64_t bytes) {
  const LockedFile gpu_file(GpuPath(gpu_));
  if (bytes > ReadUsage(gpu_, gpu_file).free_bytes) return false;
  holder_.bytes += bytes;
  file_.Write(holder_);
  return true;
}

void Tenancy::Give(uint64_t bytes) {
  const LockedFile gpu_file(GpuPath(gpu_));
  holder_.bytes -= bytes;
  file_.Write(holder_);
}

}  // namespace standin
