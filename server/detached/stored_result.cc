#include "server/detached/stored_result.h"

#include <unistd.h>

#include "common/status_macros.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kResultChunkBytes = int64_t{1} << 20;
constexpr int64_t kBundleTrailerBytes = 20;

absl::Status WriteResultFile(const std::filesystem::path& path, const v1::RunResponse& reply,
                             std::span<const HostBytes> outputs) {
  ASSIGN_OR_RETURN(BundleWriter writer,
                   BundleWriter::Create(path, StoredResultBytes(reply, outputs)));
  for (const HostBytes& output : outputs) RETURN_IF_ERROR(writer.Append(output.text()));
  return writer.Commit(reply.SerializeAsString()).status();
}

}  // namespace

int64_t StoredResultBytes(const v1::RunResponse& reply, std::span<const HostBytes> outputs) {
  int64_t bytes = static_cast<int64_t>(reply.ByteSizeLong()) + kBundleTrailerBytes;
  for (const HostBytes& output : outputs) bytes += std::ssize(output.bytes);
  return bytes;
}

absl::Status StoreResult(const std::filesystem::path& path, const v1::RunResponse& reply,
                         std::span<const HostBytes> outputs) {
  absl::Status status = WriteResultFile(path, reply, outputs);
  if (!status.ok()) unlink(path.c_str());
  return status;
}

absl::StatusOr<ResultReader> ResultReader::Open(const std::filesystem::path& path,
                                                v1::RunResponse& reply) {
  ResultReader reader;
  ASSIGN_OR_RETURN(reader.file_, BundleReader::Open(path));
  if (!reply.ParseFromString(reader.file_.TakeMessage())) {
    return absl::DataLossError("the stored result cannot be read");
  }
  for (const v1::Tensor& output : reply.outputs()) {
    // Strings are stored as bytes, `string_bytes` for each.
    const bool is_string = output.dtype() == "string";
    ASSIGN_OR_RETURN(const DType dtype, ParseDType(is_string ? "uint8" : output.dtype()));
    const int64_t bytes = ByteSize({dtype, {output.shape().begin(), output.shape().end()}}) *
                          (is_string ? output.string_bytes() : 1);
    if (output.streamed() && bytes > 0) reader.bytes_left_.push_back(bytes);
  }
  return reader;
}

absl::StatusOr<std::string> ResultReader::ReadChunk() {
  std::string chunk(std::min(kResultChunkBytes, bytes_left_.front()), '\0');
  RETURN_IF_ERROR(file_.Read(std::as_writable_bytes(std::span(chunk))));
  bytes_left_.front() -= std::ssize(chunk);
  if (bytes_left_.front() == 0) bytes_left_.pop_front();
  return chunk;
}

}  // namespace gpuyard::server
