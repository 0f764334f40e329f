// A SoftmaxLoop. Part of block_loops.cc.

namespace gpuyard::server::HWY_NAMESPACE {

// e^x for an x that is at most 0, or NaN. A result that would be nearly subnormal is 0, since such
// weights add nothing and some processors multiply them slowly.
HWY_INLINE Vector<float> SoftmaxWeight(Vector<float> x) {
  using V = Vector<float>;
  V n;
  const V p = SplitExp(x, n);
  const V scale = PowerOfTwo(n);
  return hn::IfThenZeroElse(hn::Lt(x, Splat<V>(-87)), hn::MulAdd(scale, p, scale));
}

inline float ExtendSoftmax(float* scores, int64_t count, RunningSoftmax& softmax) {
  constexpr int64_t kLanes = kLanesOf<float>;
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  const Tag<float> tag;
  hn::StoreU(hn::Set(tag, kHidden), tag, scores + count);
  // The maximum may miss a NaN, but the sum will not.
  Vector<float> greatest = hn::Set(tag, softmax.most);
  for (int64_t i = 0; i < count; i += kLanes) {
    greatest = hn::Max(greatest, hn::LoadU(tag, scores + i));
  }
  const float most = hn::ReduceMax(tag, greatest);
  // While every key so far is hidden, the weights must be 0 and not NaN.
  const Vector<float> shift = hn::Set(tag, most == kHidden ? 0 : most);
  Vector<float> sums = hn::Zero(tag);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector<float> weights = SoftmaxWeight(hn::Sub(hn::LoadU(tag, scores + i), shift));
    hn::StoreU(weights, tag, scores + i);
    sums = hn::Add(sums, weights);
  }
  const float factor = hn::GetLane(SoftmaxWeight(hn::Sub(hn::Set(tag, softmax.most), shift)));
  softmax = {most, softmax.sum * factor + hn::ReduceSum(tag, sums)};
  return factor;
}

}  // namespace gpuyard::server::HWY_NAMESPACE
