#include "server/protocol/wire.h"

#include <cereal/archives/json.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/utility.hpp>
#include <cereal/types/variant.hpp>
#include <cstring>
#include <sstream>
#include <unordered_map>

#include "server/protocol/frames.h"

namespace gpuyard {

#define GPUYARD_NAMED(field) cereal::make_nvp(#field, it.field)

GPUYARD_FIELDS(WindowAxis, it.input, it.output, it.taps, it.stride, it.dilation, it.pad_begin,
               it.pad_end)

}  // namespace gpuyard

namespace gpuyard::server {

GPUYARD_FIELDS(Instruction, it.op, it.dtype, it.a, it.b, it.c, it.node, it.integer, it.real)
GPUYARD_FIELDS(MapInput, it.dtype, it.buffer, it.offset, it.strides)
GPUYARD_FIELDS(Reduction, it.op, it.length, it.inner, it.last_index)
GPUYARD_FIELDS(MapKernel, it.shape, it.inputs, it.program, it.reduction)
GPUYARD_FIELDS(MatrixView, it.offset, it.transposed, it.leading, it.batch_strides)
GPUYARD_FIELDS(Epilogue, it.has_residual, it.relu)
GPUYARD_FIELDS(MatMulKernel, it.dtype, it.m, it.n, it.k, it.batch, it.a, it.b, it.alpha,
               it.has_bias, it.allow_tf32, it.epilogue, it.packed)
GPUYARD_FIELDS(ConvKernel, it.dtype, it.batch, it.in_channels, it.out_channels, it.groups,
               it.window, it.has_bias, it.allow_tf32, it.channels_last, it.epilogue, it.packed)
GPUYARD_FIELDS(PoolKernel, it.op, it.dtype, it.planes, it.window, it.column_major, it.channels)
GPUYARD_FIELDS(GatherKernel, it.index_dtype, it.outer, it.length, it.count, it.row_bytes, it.node)
GPUYARD_FIELDS(ConcatKernel, it.outer, it.row_bytes)
GPUYARD_FIELDS(RandomUniformKernel, it.dtype, it.count, it.low, it.scale, it.highest, it.seed,
               it.add_nonce, it.stream)
GPUYARD_FIELDS(RowKernel::Total, it.op, it.of)
GPUYARD_FIELDS(RowKernel, it.map, it.length, it.buffers, it.totals)
GPUYARD_FIELDS(AttentionKernel::Rows, it.offset, it.batch_strides, it.row_stride)
GPUYARD_FIELDS(AttentionKernel, it.dtype, it.batch, it.queries, it.keys, it.depth, it.value_depth,
               it.q, it.k, it.v, it.output, it.mask, it.scale, it.zero_for_nan, it.mask_replaces,
               it.allow_tf32)
GPUYARD_FIELDS(ScanKernel, it.op, it.dtype, it.outer, it.length, it.inner)
GPUYARD_FIELDS(SortKernel, it.dtype, it.rows, it.length, it.needed, it.descending)
GPUYARD_FIELDS(ScatterKernel, it.op, it.dtype, it.length, it.count, it.row, it.node)
GPUYARD_FIELDS(CopyKernel, it.direction, it.bytes)
GPUYARD_FIELDS(DiscardKernel, it.bytes)
GPUYARD_FIELDS(Address, it.slot, it.offset)
GPUYARD_FIELDS(Binding, it.slab, it.slab_bytes, it.offset, it.sharing, it.handle)
GPUYARD_FIELDS(Repetition, it.most, it.swaps, it.until, it.until_dtype)
GPUYARD_FIELDS(MapSlab, it.slab, it.bytes, it.populate)
GPUYARD_FIELDS(ReleaseSlab, it.slab)
GPUYARD_FIELDS(ForgetStage, it.key)
GPUYARD_FIELDS(CancelJob, it.job)
GPUYARD_FIELDS(StageDone, it.outcome, it.message, it.step, it.fault.kind, it.fault.node,
               it.start_nanoseconds, it.seconds, it.iterations, it.cold, it.setup_seconds,
               it.page_faults, it.handles, it.never_started, it.cpu_ops, it.outputs)
GPUYARD_FIELDS(SlabPlace, it.slab, it.offset, it.bytes, it.handle)
GPUYARD_FIELDS(LoadModel::File, it.name, it.place)
GPUYARD_FIELDS(LoadModel, it.files, it.most_bytes, it.on_card, it.allow_tf32, it.threads)
GPUYARD_FIELDS(CallModel::Input, it.name, it.type.dtype, it.type.shape, it.place)
GPUYARD_FIELDS(CallModel::Output, it.name, it.place)
GPUYARD_FIELDS(CallModel, it.inputs, it.outputs)
GPUYARD_FIELDS(ModelOutput, it.type.dtype, it.type.shape)
GPUYARD_FIELDS(Calibrate, it.has_links, it.is_card, it.most_bytes)
GPUYARD_FIELDS(Calibration, it.float32_flops, it.float64_flops, it.memory_bandwidth,
               it.upload_bandwidth, it.download_bandwidth)
GPUYARD_FIELDS(ProbedGpu, GPUYARD_NAMED(uuid), GPUYARD_NAMED(model), GPUYARD_NAMED(pci_id),
               GPUYARD_NAMED(compute_major), GPUYARD_NAMED(compute_minor),
               GPUYARD_NAMED(multiprocessors), GPUYARD_NAMED(memory_bytes),
               GPUYARD_NAMED(peer_uuids), GPUYARD_NAMED(fault), GPUYARD_NAMED(fault_reason),
               GPUYARD_NAMED(lacks_toolkit), GPUYARD_NAMED(one_process_only))
GPUYARD_FIELDS(ListedCard::Instance, GPUYARD_NAMED(uuid), GPUYARD_NAMED(gpu_instance),
               GPUYARD_NAMED(compute_instance))
GPUYARD_FIELDS(ListedCard, GPUYARD_NAMED(uuid), GPUYARD_NAMED(mig_enabled),
               GPUYARD_NAMED(instances))
GPUYARD_FIELDS(ProbeReport, GPUYARD_NAMED(gpus), GPUYARD_NAMED(cuda_error),
               GPUYARD_NAMED(cuda_error_reason), GPUYARD_NAMED(vector_instructions),
               GPUYARD_NAMED(cards))

template <class Archive>
void serialize(Archive& /*archive*/, Fence& /*it*/) {}

// Kernels are numbered as they first appear, and only then written out.
template <class Archive>
void SaveSteps(Archive& archive, const std::vector<Step>& steps) {
  std::unordered_map<const Kernel*, uint32_t> numbers;
  archive(static_cast<uint32_t>(steps.size()));
  for (const Step& step : steps) {
    const auto [entry, is_new] = numbers.try_emplace(step.kernel.get(), numbers.size());
    archive(entry->second, step.inputs, step.output);
    if (is_new) archive(*step.kernel);
  }
}

template <class Archive>
std::vector<Step> LoadSteps(Archive& archive) {
  uint32_t count = 0;
  archive(count);
  std::vector<Step> steps(count);
  std::vector<SharedKernel> kernels;
  for (Step& step : steps) {
    uint32_t number = 0;
    archive(number, step.inputs, step.output);
    if (number == kernels.size()) {
      Kernel kernel;
      archive(kernel);
      kernels.emplace_back(std::move(kernel));
    }
    step.kernel = kernels.at(number);
  }
  return steps;
}

template <class Archive>
void save(Archive& archive, const RunStage& it) {
  archive(it.job, it.nonce, it.iteration, it.key, it.bindings, it.self_test, it.repetition,
          it.steps != nullptr);
  if (it.steps != nullptr) SaveSteps(archive, *it.steps);
}

template <class Archive>
void load(Archive& archive, RunStage& it) {
  bool has_steps = false;
  archive(it.job, it.nonce, it.iteration, it.key, it.bindings, it.self_test, it.repetition,
          has_steps);
  if (!has_steps) return;
  it.steps = std::make_shared<std::vector<Step>>(LoadSteps(archive));
}

std::string EncodeRequest(const WorkerRequest& request) { return Encode(request); }
std::string EncodeReply(const WorkerReply& reply) { return Encode(reply); }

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

absl::StatusOr<WorkerReply> DecodeReply(std::string_view body) { return Decode<WorkerReply>(body); }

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
