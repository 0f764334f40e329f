// standin-smi: prints what is on each stand-in GPU, as JSON.
#include <cstdio>

#include "model/machine.h"
#include "model/usage.h"

int main() {
  std::printf("{\"gpus\": [");
  for (const int gpu : standin::AllGpus()) {
    const standin::Usage usage = standin::ReadUsage(gpu);
    std::printf(R"(%s
  {"index": %d, "uuid": "%s", "total_bytes": %lu, "used_bytes": %lu,
   "contexts_created": %ld, "kernels": %ld, "gemms": %ld,
   "peer_copies": %ld, "registrations": %ld, "replays": %ld, "waits": %ld,
   "bytes_uploaded": %ld, "bytes_downloaded": %ld, "bytes_read": %ld, "bytes_written": %ld,
   "loads": %ld, "processes": [)",
                gpu == 0 ? "" : ",", gpu, standin::UuidText(gpu).c_str(), standin::TotalMemory(gpu),
                usage.used_bytes, usage.totals.contexts, usage.totals.kernels, usage.totals.gemms,
                usage.totals.peer_copies, usage.totals.registrations, usage.totals.replays,
                usage.totals.waits, usage.totals.bytes_uploaded, usage.totals.bytes_downloaded,
                usage.totals.bytes_read, usage.totals.bytes_written, usage.totals.loads);
    const char* separator = "";
    for (const standin::Holder& holder : usage.holders) {
      std::printf(R"(%s{"pid": %ld, "used_bytes": %lu})", separator, holder.pid, holder.bytes);
      separator = ", ";
    }
    std::printf("]}");
  }
  std::printf("]}\n");
}
