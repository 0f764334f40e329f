// The bytes of the messages in messages.h. On a socket, each is a frame: a length, then a body.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>

#include "server/protocol/messages.h"

namespace gpuyard::server {

std::string EncodeRequest(const WorkerRequest& request);
std::string EncodeReply(const WorkerReply& reply);

// Takes a whole frame off the front of `bytes`, and returns its body.
std::optional<std::string_view> TakeFrame(std::string_view& bytes);

absl::StatusOr<WorkerRequest> DecodeRequest(std::string_view body);
absl::StatusOr<WorkerReply> DecodeReply(std::string_view body);

// JSON, so that people can read it too.
std::string EncodeProbeReport(const ProbeReport& report);
absl::StatusOr<ProbeReport> DecodeProbeReport(const std::string& text);

}  // namespace gpuyard::server
