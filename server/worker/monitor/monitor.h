#pragma once

#include <span>
#include <string_view>

namespace gpuyard::server {

// Answers the server's rounds (protocol/samples.h) until it hangs up. Each GPU has a thread, so
// that one that hangs holds up no other.
[[noreturn]] void ServeMonitor(std::span<const std::string_view> uuids);

}  // namespace gpuyard::server
