// A PhiloxLoop. Part of vector_math.cc.

namespace gpuyard::server::HWY_NAMESPACE {

// The constants are those of Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
inline void Philox(uint64_t key, uint64_t first_block, uint32_t iteration, uint32_t stream,
                   uint32_t* words) {
  const hn::CappedTag<uint32_t, kPhiloxBatch> tag;
  const auto first_multiplier = hn::Set(tag, 0xD2511F53U);
  const auto second_multiplier = hn::Set(tag, 0xCD9E8D57U);
  for (size_t block = 0; block < kPhiloxBatch; block += hn::Lanes(tag)) {
    auto c0 = hn::Iota(tag, static_cast<uint32_t>(first_block + block));
    auto c1 = hn::Set(tag, static_cast<uint32_t>(first_block >> 32));
    auto c2 = hn::Set(tag, iteration);
    auto c3 = hn::Set(tag, stream);
    auto k0 = static_cast<uint32_t>(key);
    auto k1 = static_cast<uint32_t>(key >> 32);
    for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9U, k1 += 0xBB67AE85U) {
      const auto next0 = hn::Xor3(hn::MulHigh(c2, second_multiplier), c1, hn::Set(tag, k0));
      const auto next2 = hn::Xor3(hn::MulHigh(c0, first_multiplier), c3, hn::Set(tag, k1));
      c1 = hn::Mul(c2, second_multiplier);
      c3 = hn::Mul(c0, first_multiplier);
      c0 = next0;
      c2 = next2;
    }
    hn::StoreInterleaved4(c0, c1, c2, c3, tag, words + 4 * block);
  }
}

}  // namespace gpuyard::server::HWY_NAMESPACE
