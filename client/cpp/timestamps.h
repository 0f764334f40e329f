#pragma once

#include <google/protobuf/timestamp.pb.h>

#include <chrono>

namespace gpuyard::internal {

inline std::chrono::system_clock::time_point ToTime(const google::protobuf::Timestamp& time) {
  using std::chrono::system_clock;
  // A Timestamp reaches further than the clock does.
  const auto latest = std::chrono::floor<std::chrono::seconds>(system_clock::duration::max());
  if (time.seconds() >= latest.count()) return system_clock::time_point::max();
  return system_clock::time_point(std::chrono::duration_cast<system_clock::duration>(
      std::chrono::seconds(time.seconds()) + std::chrono::nanoseconds(time.nanos())));
}

}  // namespace gpuyard::internal
