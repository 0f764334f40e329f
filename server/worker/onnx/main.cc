// gpuyard-onnx-worker: runs one model whole for gpuyard-server. It is a program of its own, so that
// only it loads ONNX Runtime.

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <unordered_map>

#include "common/huge_pages.h"
#include "common/status_macros.h"
#include "server/worker/lane_socket.h"
#include "server/worker/onnx/card_memory.h"
#include "server/worker/onnx/provider_code.h"
#include "server/worker/onnx/session.h"

namespace gpuyard::server {
namespace {

constexpr const char* kUsage = R"(gpuyard-server starts this program, in one of these forms:
  gpuyard-onnx-worker --probe ARCH...  For each architecture, such as 90, print a line that says
                                       why ONNX Runtime cannot use such a GPU, or is empty
  gpuyard-onnx-worker --serve          Load and run one model
)";

StageDone::Outcome OutcomeOf(const absl::Status& status) {
  if (status.ok()) return StageDone::Outcome::kOk;
  if (absl::IsResourceExhausted(status)) return StageDone::Outcome::kOverBudget;
  if (absl::IsUnavailable(status)) return StageDone::Outcome::kOutOfMemory;
  return absl::IsAborted(status) ? StageDone::Outcome::kFatal : StageDone::Outcome::kBadData;
}

class ModelServer {
 public:
  void Serve() {
    while (const std::optional<LaneSocket::Received> next = socket_.Next()) {
      if (const auto* map = std::get_if<MapSlab>(&next->request)) {
        void* data =
            mmap(nullptr, map->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, next->fd.get(), 0);
        if (data == MAP_FAILED) return;
        slabs_[map->slab] = {static_cast<char*>(data), static_cast<size_t>(map->bytes)};
        if (map->populate) PopulateInHugePages(std::as_writable_bytes(slabs_[map->slab]));
      } else if (const auto* release = std::get_if<ReleaseSlab>(&next->request)) {
        Release(release->slab);
      } else if (std::holds_alternative<Fence>(next->request)) {
        socket_.Answer(Fence{});
      } else {
        Answer(next->request);
      }
    }
  }

 private:
  void Release(uint64_t id) {
    if (const auto slab = slabs_.extract(id)) munmap(slab.mapped().data(), slab.mapped().size());
    if (card_ != nullptr) card_->Close(id);
  }

  void Answer(const WorkerRequest& request) {
    StageDone done;
    const auto start = std::chrono::steady_clock::now();
    absl::Status status;
    bool opened = true;
    if (const auto* load = std::get_if<LoadModel>(&request)) {
      status = loaded_ = Load(*load, done);
    } else {
      // Calls are sent right behind the load.
      const auto& call = std::get<CallModel>(request);
      status = loaded_.ok() ? OpenCardSlabs(call) : loaded_;
      opened = !loaded_.ok() || status.ok() || absl::IsAborted(status);
      if (status.ok()) status = Call(call, done);
    }
    done.outcome = opened ? OutcomeOf(status) : StageDone::Outcome::kNoPeerAccess;
    done.message = status.message();
    done.start_nanoseconds = std::chrono::nanoseconds(start.time_since_epoch()).count();
    done.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    socket_.Answer(done);
  }

  absl::Status OpenCardSlabs(const CallModel& call) {
    const auto open = [this](const SlabPlace& place) -> absl::Status {
      if (!place.handle.has_value()) return absl::OkStatus();
      if (card_ == nullptr) {
        ASSIGN_OR_RETURN(card_, CardMemory::Create());
      }
      return card_->Open(place.slab, *place.handle);
    };
    for (const CallModel::Input& input : call.inputs) RETURN_IF_ERROR(open(input.place));
    for (const CallModel::Output& output : call.outputs) RETURN_IF_ERROR(open(output.place));
    return absl::OkStatus();
  }

  char* DataAt(const SlabPlace& place) const {
    return (place.handle.has_value() ? card_->DataOf(place.slab) : slabs_.at(place.slab).data()) +
           place.offset;
  }
  std::string_view BytesAt(const SlabPlace& place) const {
    return {DataAt(place), static_cast<size_t>(place.bytes)};
  }

  absl::Status Load(const LoadModel& load, StageDone& done) {
    OnnxDataFiles files;
    for (const auto& [name, place] : std::span(load.files).subspan(1)) files[name] = BytesAt(place);
    ASSIGN_OR_RETURN(session_, OnnxSession::Load(load, BytesAt(load.files[0].place), files));
    done.cpu_ops = session_->CpuOps();
    return absl::OkStatus();
  }

  absl::Status Call(const CallModel& call, StageDone& done) {
    std::vector<std::string_view> inputs;
    inputs.reserve(call.inputs.size());
    for (const CallModel::Input& input : call.inputs) inputs.push_back(BytesAt(input.place));
    ASSIGN_OR_RETURN(const std::vector<OnnxSession::Output> outputs, session_->Run(call, inputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto& [type, bytes] = outputs[i];
      const SlabPlace& place = call.outputs[i].place;
      done.outputs.push_back({type});
      if (bytes.empty() || std::ssize(bytes) > place.bytes) continue;
      if (place.handle.has_value()) {
        RETURN_IF_ERROR(card_->Copy(bytes, DataAt(place)));
      } else {
        bytes.copy(DataAt(place), bytes.size());
      }
    }
    session_->DropOutputs();
    return absl::OkStatus();
  }

  LaneSocket socket_{kFirstLaneFd};
  std::unordered_map<uint64_t, std::span<char>> slabs_;
  std::unique_ptr<CardMemory> card_;  // Null until a call has a tensor there.
  std::unique_ptr<OnnxSession> session_;
  absl::Status loaded_;
};

int Probe(std::span<char* const> architectures) {
  const std::string everywhere = architectures.empty() ? "" : OnnxSession::CudaObstacle();
  for (const char* text : architectures) {
    int architecture = 0;
    if (!absl::SimpleAtoi(text, &architecture)) return 2;
    std::string obstacle = MissingProviderCode(architecture);
    if (obstacle.empty()) obstacle = absl::StrReplaceAll(everywhere, {{"\n", " "}});
    std::puts(obstacle.c_str());
  }
  return 0;
}

int Main(std::span<char* const> arguments) {
  const std::string_view mode = arguments.empty() ? "" : arguments[0];
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (mode == "--probe") return Probe(arguments.subspan(1));
  if (mode != "--serve") {
    std::fputs(kUsage, stderr);
    return 2;
  }
  // No file that a model could name is here, should ONNX Runtime ever look for one.
  if (chdir("/proc/self/fdinfo") != 0) return 1;
  ModelServer server;
  server.Serve();
  return 0;
}

}  // namespace
}  // namespace gpuyard::server

int main(int argc, char** argv) {
  const int status = gpuyard::server::Main({argv + 1, argv + argc});
  std::fflush(nullptr);
  // ONNX Runtime's providers may crash while they are being unloaded.
  _exit(status);
}
