// What the server and a worker say to each other. Both come from one build, so nothing here is
// versioned.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/protocol/kernel.h"
#include "server/protocol/model_messages.h"
#include "server/protocol/shared_kernel.h"

namespace gpuyard::server {

// A lane runs its stages in order, on a thread and a socket of its own. A GPU has all three, so
// that its copies overlap its kernels; a CPU has only the first.
enum class Lane : uint8_t { kCompute, kUpload, kDownload };
inline constexpr int kLaneCount = 3;

// A worker finds lane i's socket at this descriptor plus i.
inline constexpr int kFirstLaneFd = 3;

// A place in one of the blocks of memory that a job supplies. Plans hold no other addresses, so
// one plan serves many jobs.
struct Address {
  int32_t slot = 0;
  int64_t offset = 0;
};

struct Step {
  SharedKernel kernel;
  std::vector<Address> inputs;
  Address output;
};

// A slot's memory. A worker allocates a slab of device memory when it first meets it.
struct Binding {
  enum class Sharing : uint8_t {
    kNone,
    kExport,  // The answer is to have a handle with which other GPUs' workers can open the slab.
    kImport,  // It is another GPU's, and stays open until it is released.
  };

  uint64_t slab = 0;
  int64_t slab_bytes = 0;
  int64_t offset = 0;
  Sharing sharing = Sharing::kNone;
  std::string handle;  // For kImport.
};

// For a stage that is a loop's whole body, which a worker then repeats by itself.
struct Repetition {
  int64_t most = 1;
  // Bindings that trade their memory between iterations.
  std::vector<std::pair<int32_t, int32_t>> swaps;
  // An element in host memory. The iteration that makes it other than zero is the last.
  std::optional<Address> until;
  DType until_dtype = DType::kBool;
};

struct RunStage {
  uint64_t job = 0;
  uint64_t nonce = 0;
  uint32_t iteration = 0;
  // The lane keeps the compiled steps under this key, unless it is 0.
  uint64_t key = 0;
  // Null if the lane already has them.
  std::shared_ptr<const std::vector<Step>> steps;
  std::vector<Binding> bindings;
  // It has no steps. The worker checks its device, in memory of its own.
  bool self_test = false;
  std::optional<Repetition> repetition;
};

// A slab of host memory. Its descriptor comes with the message.
struct MapSlab {
  uint64_t slab = 0;
  int64_t bytes = 0;
  bool populate = false;  // Take all its pages now, which is quicker than one at a time.
};

// A GPU's own slab is released on every lane, so that each sees it go before it allocates more.
struct ReleaseSlab {
  uint64_t slab = 0;
};

struct ForgetStage {
  uint64_t key = 0;
};

// Overtakes the job's stages that have not begun. They are answered without being run.
struct CancelJob {
  uint64_t job = 0;
};

// Is sent back once the lane has dealt with all before it, and the slabs that they released are
// gone.
struct Fence {};

// Asks the compute lane to time the device, in moments when it has nothing else to do.
struct Calibrate {
  bool has_links = false;  // Its memory is not the host's.
  bool is_card = false;    // It has an engine for copies, and generating a kernel is slow.
  int64_t most_bytes = 0;  // Of the device's memory.
};

using WorkerRequest = std::variant<RunStage, MapSlab, ReleaseSlab, ForgetStage, CancelJob, Fence,
                                   Calibrate, LoadModel, CallModel>;

// The answer to Calibrate. All are per second, and 0 if they were not measured.
struct Calibration {
  double float32_flops = 0;
  double float64_flops = 0;
  double memory_bandwidth = 0;  // Read plus written.
  double upload_bandwidth = 0;
  double download_bandwidth = 0;
};

// The answer to a RunStage.
struct StageDone {
  enum class Outcome : uint8_t {
    kOk,
    kOutOfMemory,  // The driver or the system refused memory that the server had counted on.
    kOverBudget,   // A model needs more than its replica was given.
    kBadData,
    kNoPeerAccess,  // The driver would not open another process's device memory.
    kFailed,
    kFatal,  // Only a new process can use the device again.
  };

  Outcome outcome = Outcome::kOk;
  std::string message;
  int32_t step = 0;  // The one at fault, as far as is known.
  DataFault fault;   // For kBadData.

  // When it began, on the steady clock, which all processes of a machine share.
  int64_t start_nanoseconds = 0;
  double seconds = 0;
  int64_t iterations = 1;  // How often it ran, in that time.
  // A library may have loaded its code during the stage, so the next run may be far quicker.
  bool cold = false;
  // The part of `seconds` that went to compiling, and to allocating, opening and pinning memory.
  double setup_seconds = 0;
  int64_t page_faults = 0;  // Of the lane's thread, outside of that part.

  // For each kExport binding, unless it failed first. One that the driver refused is empty.
  std::vector<std::string> handles;
  // The device could not be set up, so whatever the outcome, only a new process can try again.
  bool never_started = false;
  // Set by the server, for kFatal: the stage was running when its worker went, and may be why.
  bool suspect = false;

  // From a model's worker: what a LoadModel left to the CPU, and what a CallModel gave.
  std::vector<std::string> cpu_ops;
  std::vector<ModelOutput> outputs;
};

using WorkerReply = std::variant<StageDone, Fence, Calibration>;

struct ProbedGpu {
  std::string uuid;
  std::string model;
  std::string pci_id;
  int32_t compute_major = 0;
  int32_t compute_minor = 0;
  int32_t multiprocessors = 0;
  int64_t memory_bytes = 0;
  std::vector<std::string> peer_uuids;
  std::string fault;         // Why no job can run on it; empty if one can.
  std::string fault_reason;  // Such as "GPU_TOO_OLD", if the fault is of a known kind.
  // The fault is only that cuBLAS or NVRTC cannot serve it, so other programs can still use it.
  bool lacks_toolkit = false;
  bool one_process_only = false;  // Its compute mode refuses a second context.

  // For a MIG instance. The server fills these in.
  std::string parent_uuid;
  bool shares_memory = false;  // With the other compute instances of its GPU instance.
};

// A physical GPU, as NVML lists it.
struct ListedCard {
  struct Instance {
    std::string uuid;
    int32_t gpu_instance = 0;
    int32_t compute_instance = 0;
  };

  std::string uuid;
  bool mig_enabled = false;
  std::vector<Instance> instances;
};

// What `gpuyard-worker --probe` prints.
struct ProbeReport {
  std::vector<ProbedGpu> gpus;    // In CUDA's order.
  std::string cuda_error;         // Why the driver gave no list.
  std::string cuda_error_reason;  // Such as "DRIVER_MISSING", if it is of a known kind.
  std::string vector_instructions;
  std::vector<ListedCard> cards;  // In PCI order. Empty if NVML gives no list.
};

}  // namespace gpuyard::server
