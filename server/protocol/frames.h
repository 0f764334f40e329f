// Turns any message into a frame and back. Only the files that list messages' fields include it.
#pragma once

#include <absl/status/statusor.h>

#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <cstring>

#include "server/protocol/archives.h"

// Cereal finds these by argument-dependent lookup.
#define GPUYARD_FIELDS(Type, ...)              \
  template <class Archive>                     \
  void serialize(Archive& archive, Type& it) { \
    archive(__VA_ARGS__);                      \
  }

namespace gpuyard::server {

using FrameLength = uint64_t;

template <typename Message>
std::string Encode(const Message& message) {
  std::string frame;
  ByteWriter{frame}(FrameLength{0}, message);
  const FrameLength length = frame.size() - sizeof(FrameLength);
  std::memcpy(frame.data(), &length, sizeof(length));
  return frame;
}

template <typename Message>
absl::StatusOr<Message> Decode(std::string_view body) try {
  Message message;
  ByteReader{body}(message);
  return message;
} catch (const std::exception& error) {
  return absl::InternalError(error.what());
}

}  // namespace gpuyard::server
