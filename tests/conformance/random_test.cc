// RandomUniformKernel.

#include <algorithm>

#include "tests/conformance/fixture.h"

namespace gpuyard::server {
namespace {

using PhiloxBlock = std::array<uint32_t, 4>;

PhiloxBlock Philox(PhiloxBlock counter, uint64_t key) {
  auto low = static_cast<uint32_t>(key);
  auto high = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round, low += 0x9E3779B9, high += 0xBB67AE85) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {
        static_cast<uint32_t>(second >> 32) ^ counter[1] ^ low, static_cast<uint32_t>(second),
        static_cast<uint32_t>(first >> 32) ^ counter[3] ^ high, static_cast<uint32_t>(first)};
  }
  return counter;
}

Numbers UniformValues(const RandomUniformKernel& kernel, const Launch& launch) {
  const DType dtype = kernel.dtype;
  const uint64_t key = kernel.seed + (kernel.add_nonce ? launch.nonce : 0);
  const uint32_t per_block = 16 / DTypeSize(dtype);
  Numbers values(kernel.count);
  for (uint32_t i = 0; i < kernel.count; ++i) {
    const PhiloxBlock words = Philox({i / per_block, 0, launch.iteration, kernel.stream}, key);
    const uint64_t pair = uint64_t{words[i % 2 * 2]} << 32 | words[i % 2 * 2 + 1];
    const Number u = per_block == 4 ? (words[i % 4] >> 8) * 0x1p-24L : (pair >> 11) * 0x1p-53L;
    const Number scaled = Evaluate(ElementOp::kMul, dtype, FromFloating(dtype, kernel.scale), u);
    values[i] = std::min(Evaluate(ElementOp::kAdd, dtype, FromFloating(dtype, kernel.low), scaled),
                         FromFloating(dtype, kernel.highest));
  }
  return values;
}

// The block for a key and a counter of zero, as Philox's authors publish it.
TEST_P(Conformance, RandomValuesArePhilox) {
  EXPECT_TRUE(Matches(Run(RandomUniformKernel{.count = 4}, {}, DType::kFloat32, 4),
                      {0x6627e8p-24, 0xe169c5p-24, 0xbc57acp-24, 0x9b00dbp-24}));
}

TEST_P(Conformance, RandomValuesFollowTheSeedNonceIterationAndStream) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (const uint32_t variant : {0, 1, 2, 3}) {
      const RandomUniformKernel kernel{.dtype = dtype,
                                       .count = variant == 3 ? 140003 : 1001,
                                       .low = -0.25,
                                       .scale = 7.75,
                                       .highest = 7,
                                       .seed = 0xFEDCBA9876543211,
                                       .add_nonce = variant % 2 == 1,
                                       .stream = variant / 2 * 0x80000001};
      const Launch launch{.nonce = 0x1234567890ABCDEF, .iteration = variant * 1000};
      EXPECT_TRUE(
          Matches(Run(kernel, {}, dtype, kernel.count, launch), UniformValues(kernel, launch)))
          << variant;
    }
  }
}

}  // namespace
}  // namespace gpuyard::server
