#include "proto/bounded_parsing.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/io/gzip_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "common/expansion.h"
#include "gpuyard/errors.h"

namespace gpuyard {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using Wire = google::protobuf::internal::WireFormatLite;

constexpr int64_t kMaxNodes = 1 << 20;
constexpr int64_t kMaxFields = 1 << 24;
constexpr int kMaxNesting = 64;
// A message below this size cannot pass the limits on counts, and is parsed unseen.
constexpr size_t kHarmlessBytes = 1 << 20;
constexpr int kMarkNumber = FieldDescriptor::kMaxNumber;

enum class Verdict : uint8_t { kFine, kMalformed, kNesting, kNodes, kFields, kCompression };

// Walks the wire form, and allocates nothing.
class Census {
 public:
  explicit Census(grpc::ByteBuffer& buffer) : reader_(&buffer), input_(&reader_) {}

  Verdict Walk(const Descriptor& type, int depth) {
    if (depth > kMaxNesting) return Verdict::kNesting;
    if (&type == v1::Node::descriptor() && ++nodes_ > kMaxNodes) return Verdict::kNodes;
    while (const uint32_t tag = input_.ReadTag()) {
      if (++fields_ > kMaxFields) return Verdict::kFields;
      if (const Verdict verdict = Field(type, tag, depth); verdict != Verdict::kFine) {
        return verdict;
      }
    }
    return fields_ > kMaxFields ? Verdict::kFields : Verdict::kFine;
  }

 private:
  Verdict Field(const Descriptor& type, uint32_t tag, int depth) {
    // The API has no groups, and their fields would go uncounted.
    if (Wire::GetTagWireType(tag) == Wire::WIRETYPE_START_GROUP) return Verdict::kMalformed;
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      return Wire::SkipField(&input_, tag) ? Verdict::kFine : Verdict::kMalformed;
    }
    int size = 0;
    if (!input_.ReadVarintSizeAsInt(&size)) return Verdict::kMalformed;
    const FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    if (field == nullptr || field->message_type() == nullptr) {
      // Packed floats take no more room in memory than on the wire.
      if (field != nullptr && field->is_packable() &&
          field->type() != FieldDescriptor::TYPE_FLOAT &&
          field->type() != FieldDescriptor::TYPE_DOUBLE) {
        fields_ += size;
      }
      return input_.Skip(size) ? Verdict::kFine : Verdict::kMalformed;
    }
    const auto outer = input_.PushLimit(size);
    const Verdict verdict = Walk(*field->message_type(), depth + 1);
    input_.PopLimit(outer);
    return verdict;
  }

  grpc::ProtoBufferReader reader_;
  google::protobuf::io::CodedInputStream input_;
  int64_t nodes_ = 0;
  int64_t fields_ = 0;
};

bool Parse(grpc::ByteBuffer& buffer, google::protobuf::Message& request) {
  grpc::ProtoBufferReader reader(&buffer);
  return reader.status().ok() && request.ParseFromZeroCopyStream(&reader);
}

absl::Status PastLimit(const char* limit, int64_t most, std::string_view what) {
  return InvalidArgument("LIMIT_EXCEEDED",
                         absl::StrCat("the request is past the limit of ", most, " ", what),
                         {{"limit", limit}});
}

}  // namespace

bool DecompressWithinLimits(grpc::ByteBuffer& buffer) {
  // Only the C struct, to which the class is just a pointer, says whether it is compressed.
  static_assert(std::is_standard_layout_v<grpc::ByteBuffer> && sizeof(buffer) == sizeof(void*));
  const grpc_byte_buffer* raw = *reinterpret_cast<grpc_byte_buffer**>(&buffer);
  if (raw == nullptr || raw->data.raw.compression == GRPC_COMPRESS_NONE) return true;
  std::vector<grpc::Slice> slices;
  {
    size_t room = MostExpandedBytes(buffer.Length());
    grpc::ProtoBufferReader reader(&buffer);
    google::protobuf::io::GzipInputStream content(&reader);
    const void* data = nullptr;
    for (int size = 0; content.Next(&data, &size); room -= size) {
      if (static_cast<size_t>(size) > room) return false;
      if (size > 0) slices.emplace_back(data, size);
    }
    if (content.ZlibErrorCode() < 0) return false;
  }
  buffer = grpc::ByteBuffer(slices.data(), slices.size());
  return true;
}

void ParseWithinLimits(grpc::ByteBuffer& buffer, google::protobuf::Message& request) {
  const auto walk = [&] { return Census(buffer).Walk(*request.GetDescriptor(), 0); };
  Verdict verdict = DecompressWithinLimits(buffer) ? Verdict::kFine : Verdict::kCompression;
  if (verdict == Verdict::kFine && buffer.Length() > kHarmlessBytes) verdict = walk();
  if (verdict == Verdict::kFine) {
    if (Parse(buffer, request)) return;
    verdict = std::max(walk(), Verdict::kMalformed);
  }
  request.Clear();
  request.GetReflection()->MutableUnknownFields(&request)->AddVarint(
      kMarkNumber, static_cast<uint64_t>(verdict));
}

absl::Status ParsingError(const google::protobuf::UnknownFieldSet& unknown_fields) {
  if (unknown_fields.empty()) return absl::OkStatus();
  const google::protobuf::UnknownField& mark = unknown_fields.field(0);
  if (mark.number() != kMarkNumber || mark.type() != google::protobuf::UnknownField::TYPE_VARINT) {
    return absl::OkStatus();
  }
  switch (static_cast<Verdict>(mark.varint())) {
    case Verdict::kNodes:
      return PastLimit("nodes", kMaxNodes, "nodes; split the graph, or use `repeat`");
    case Verdict::kFields:
      return PastLimit("message_fields", kMaxFields, "fields; send large constants as tensors");
    case Verdict::kNesting:
      return PastLimit("nesting", kMaxNesting, "nested messages; flatten its attributes");
    case Verdict::kCompression:
      return InvalidArgument("LIMIT_EXCEEDED",
                             "the compressed request is damaged, or expands past 256 MiB, or more "
                             "than 100 times to over 32 MiB; send it without compression",
                             {{"limit", "expansion"}});
    default:
      return InvalidArgument("INVALID_REQUEST",
                             "the request is not valid protobuf, or has text that is not UTF-8");
  }
}

}  // namespace gpuyard
