// One list of cases that every back end must pass, against plain scalar loops.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <stdexcept>

#include "server/worker/backend.h"
#include "tests/conformance/map_reference.h"

namespace gpuyard::server {

// Its parameter names the back end.
class Conformance : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;

  // If so, each distinct program costs a compilation, and tests try a sample of their combinations.
  bool GeneratesCode() const { return GetParam() == "cuda"; }

  // Fails the test.
  template <typename T>
  static T Must(absl::StatusOr<T> value) {
    if (!value.ok()) throw std::runtime_error(value.status().ToString());
    return *std::move(value);
  }

  // `launch` gives the lane, the nonce and the iteration.
  void Queue(const Kernel& kernel, const std::vector<std::byte*>& inputs, std::byte* output,
             Launch launch = {});
  void Wait(Lane lane = Lane::kCompute);

  // Device memory that lasts until the test ends.
  std::byte* Allocate(int64_t bytes);
  // A device buffer with these contents, between two guards that Download checks.
  std::byte* Upload(const Bytes& contents, Lane lane = Lane::kCompute);
  Bytes Download(std::byte* buffer, int64_t bytes, Lane lane = Lane::kCompute);

  // These leave any DataFault to be taken. One that nothing takes fails the test.
  Array Run(const Kernel& kernel, const std::vector<Array>& inputs, DType dtype, int64_t count,
            const Launch& launch = {});
  Array Run(const MapCase& map);

  std::unique_ptr<Backend> backend_;

 private:
  void FreeAllBut(size_t count);

  std::vector<std::pair<std::byte*, int64_t>> allocations_;
};

}  // namespace gpuyard::server
