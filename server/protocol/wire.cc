#include "server/protocol/wire.h"

#include <cereal/archives/binary.hpp>
#include <cereal/archives/json.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <cstring>
#include <sstream>

namespace gpuyard::server {

// Cereal finds these by argument-dependent lookup.
#define GPUYARD_FIELDS(Type, ...)              \
  template <class Archive>                     \
  void serialize(Archive& archive, Type& it) { \
    archive(__VA_ARGS__);                      \
  }
#define GPUYARD_NAMED(field) cereal::make_nvp(#field, it.field)

GPUYARD_FIELDS(Instruction, it.op, it.a, it.b)
GPUYARD_FIELDS(ElementwiseKernel, it.dtype, it.shape, it.strides, it.program)
GPUYARD_FIELDS(MatMulKernel, it.dtype, it.m, it.n, it.k, it.batch, it.a_strides, it.b_strides)
GPUYARD_FIELDS(RandomUniformKernel, it.dtype, it.count, it.low, it.scale, it.highest, it.seed,
               it.add_nonce)
GPUYARD_FIELDS(StridedCopyKernel, it.element_bytes, it.offset, it.shape, it.strides)
GPUYARD_FIELDS(CopyKernel, it.direction, it.bytes)
GPUYARD_FIELDS(DiscardKernel, it.bytes)
GPUYARD_FIELDS(Address, it.slot, it.offset)
GPUYARD_FIELDS(Step, it.kernel, it.inputs, it.output)
GPUYARD_FIELDS(Binding, it.slab, it.slab_bytes, it.offset)
GPUYARD_FIELDS(MapSlab, it.slab, it.bytes)
GPUYARD_FIELDS(ReleaseSlab, it.slab)
GPUYARD_FIELDS(ForgetStage, it.key)
GPUYARD_FIELDS(CancelJob, it.job)
GPUYARD_FIELDS(StageDone, it.outcome, it.message, it.step)
GPUYARD_FIELDS(ProbedGpu, GPUYARD_NAMED(uuid), GPUYARD_NAMED(model), GPUYARD_NAMED(pci_id),
               GPUYARD_NAMED(compute_major), GPUYARD_NAMED(compute_minor),
               GPUYARD_NAMED(multiprocessors), GPUYARD_NAMED(memory_bytes),
               GPUYARD_NAMED(peer_uuids), GPUYARD_NAMED(fault))
GPUYARD_FIELDS(ProbeReport, GPUYARD_NAMED(gpus), GPUYARD_NAMED(cuda_error),
               GPUYARD_NAMED(vector_instructions))

template <class Archive>
void save(Archive& archive, const RunStage& it) {
  archive(it.job, it.nonce, it.key, it.bindings, it.steps != nullptr);
  if (it.steps != nullptr) archive(*it.steps);
}

template <class Archive>
void load(Archive& archive, RunStage& it) {
  bool has_steps = false;
  archive(it.job, it.nonce, it.key, it.bindings, has_steps);
  if (!has_steps) return;
  auto steps = std::make_shared<std::vector<Step>>();
  archive(*steps);
  it.steps = std::move(steps);
}

namespace {

using FrameLength = uint64_t;

// Streams are slow to construct, so each thread keeps one.
std::stringstream& ThreadStream(std::string contents) {
  thread_local std::stringstream stream;
  stream.str(std::move(contents));
  return stream;
}

template <typename Message>
std::string Encode(const Message& message) {
  std::stringstream& stream = ThreadStream({});
  cereal::BinaryOutputArchive{stream}(FrameLength{0}, message);
  std::string frame = std::move(stream).str();
  const FrameLength length = frame.size() - sizeof(FrameLength);
  std::memcpy(frame.data(), &length, sizeof(length));
  return frame;
}

template <typename Message>
absl::StatusOr<Message> Decode(std::string_view body) try {
  Message message;
  cereal::BinaryInputArchive{ThreadStream(std::string(body))}(message);
  return message;
} catch (const std::exception& error) {
  return absl::InternalError(error.what());
}

}  // namespace

std::string EncodeFrame(const WorkerRequest& request) { return Encode(request); }
std::string EncodeFrame(const StageDone& done) { return Encode(done); }

std::optional<std::string_view> TakeFrame(std::string_view& bytes) {
  FrameLength length = 0;
  if (bytes.size() < sizeof(length)) return std::nullopt;
  std::memcpy(&length, bytes.data(), sizeof(length));
  if (bytes.size() - sizeof(length) < length) return std::nullopt;
  const std::string_view body = bytes.substr(sizeof(length), length);
  bytes.remove_prefix(sizeof(length) + length);
  return body;
}

absl::StatusOr<WorkerRequest> DecodeRequest(std::string_view body) {
  return Decode<WorkerRequest>(body);
}

absl::StatusOr<StageDone> DecodeStageDone(std::string_view body) { return Decode<StageDone>(body); }

std::string EncodeProbeReport(const ProbeReport& report) {
  std::ostringstream stream;
  cereal::JSONOutputArchive{stream}(cereal::make_nvp("probe", report));
  return std::move(stream).str();
}

absl::StatusOr<ProbeReport> DecodeProbeReport(const std::string& text) try {
  std::istringstream stream(text);
  ProbeReport report;
  cereal::JSONInputArchive{stream}(cereal::make_nvp("probe", report));
  return report;
} catch (const std::exception& error) {
  return absl::InternalError(error.what());
}

}  // namespace gpuyard::server
