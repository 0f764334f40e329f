// What the files that write --json share.
#pragma once

#include <absl/time/time.h>

#include <chrono>
#include <nlohmann/json.hpp>
#include <string>

namespace gpuyard::cli {

using Json = nlohmann::ordered_json;

// One line of ASCII.
inline std::string Dump(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

inline Json TimeJson(std::chrono::system_clock::time_point time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::FromChrono(time), absl::UTCTimeZone());
}

}  // namespace gpuyard::cli
