// Parses the requests that have lists, within limits. Two bytes on the wire can become a hundred in
// memory, and gRPC parses a request before any handler sees it. The generated service code includes
// this file.
//
// gRPC would also decompress a request whole before it looked at the size. So the server has that
// turned off, and every message is decompressed here.
#pragma once

#include <absl/status/status.h>
#include <grpcpp/impl/proto_utils.h>

#include "gpuyard/v1/services.pb.h"

namespace gpuyard {

// A request that is malformed or past a limit comes out empty, and marked for ParsingError.
void ParseWithinLimits(grpc::ByteBuffer& buffer, google::protobuf::Message& request);
// Why a request came out empty, or OK.
absl::Status ParsingError(const google::protobuf::UnknownFieldSet& unknown_fields);

// Gives a message that came compressed its content. False if it is damaged, or expands too far.
bool DecompressWithinLimits(grpc::ByteBuffer& buffer);

template <typename Request>
struct BoundedParsing {
  static grpc::Status Serialize(const Request& request, grpc::ByteBuffer* buffer, bool* owned) {
    return grpc::GenericSerialize<grpc::ProtoBufferWriter, Request>(request, buffer, owned);
  }
  static grpc::Status Deserialize(grpc::ByteBuffer* buffer, Request* request) {
    if (buffer == nullptr || !buffer->Valid()) return {grpc::INTERNAL, "the request is missing"};
    ParseWithinLimits(*buffer, *request);
    buffer->Clear();
    return grpc::Status::OK;
  }
};

}  // namespace gpuyard

// For all other messages. It wins over gRPC's own by having the same arguments and a constraint.
// NOLINTBEGIN(modernize-type-traits)
template <typename Message>
  requires std::derived_from<Message, google::protobuf::Message>
class grpc::SerializationTraits<
    Message,
    typename std::enable_if<std::is_base_of<grpc::protobuf::MessageLite, Message>::value>::type> {
 public:
  static grpc::Status Serialize(const google::protobuf::MessageLite& message,
                                grpc::ByteBuffer* buffer, bool* owned) {
    return grpc::GenericSerialize<grpc::ProtoBufferWriter, Message>(message, buffer, owned);
  }
  static grpc::Status Deserialize(grpc::ByteBuffer* buffer,
                                  google::protobuf::MessageLite* message) {
    if (buffer != nullptr && !gpuyard::DecompressWithinLimits(*buffer)) {
      buffer->Clear();
      return {grpc::RESOURCE_EXHAUSTED, "the compressed message is damaged, or expands too far"};
    }
    return grpc::GenericDeserialize<grpc::ProtoBufferReader, Message>(buffer, message);
  }
};
// NOLINTEND(modernize-type-traits)

#define GPUYARD_BOUNDED(Request)                        \
  template <>                                           \
  class grpc::SerializationTraits<gpuyard::v1::Request> \
      : public gpuyard::BoundedParsing<gpuyard::v1::Request> {};

GPUYARD_BOUNDED(AcquireLeaseRequest)
GPUYARD_BOUNDED(FreeTensorsRequest)
GPUYARD_BOUNDED(PlanRequest)
GPUYARD_BOUNDED(PrepareRequest)
GPUYARD_BOUNDED(PublishModelRequest)
GPUYARD_BOUNDED(RenewTensorsRequest)
GPUYARD_BOUNDED(RunRequest)
GPUYARD_BOUNDED(RunStreamRequest)
GPUYARD_BOUNDED(SubmitJobRequest)
GPUYARD_BOUNDED(UnloadModelsRequest)
GPUYARD_BOUNDED(UploadModelRequest)

#undef GPUYARD_BOUNDED
