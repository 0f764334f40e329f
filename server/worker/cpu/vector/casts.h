// Conversions between dtypes. Part of vector_math.cc.

namespace gpuyard::server::HWY_NAMESPACE {

// Vectors of T with as many lanes as a whole vector of the wider type has.
template <typename T, typename Other>
using TagBeside = hn::Rebind<T, Tag<std::conditional_t<(sizeof(T) > sizeof(Other)), T, Other>>>;

// As ElementOp::kCast.
template <typename To, typename V>
HWY_INLINE auto Cast(V v) {
  using From = hn::TFromV<V>;
  const hn::Rebind<To, hn::DFromV<V>> tag;
  if constexpr (hwy::IsFloat3264<From>() && std::is_integral_v<To>) {
    v = hn::IfThenZeroElse(hn::IsNaN(v), v);
  }
  if constexpr (std::is_same_v<From, To>) {
    return v;
  } else if constexpr (std::is_same_v<From, hwy::float16_t> && HWY_TARGET > HWY_AVX2) {
    // Where Highway emulates this, it takes infinities and NaN for numbers from 2^16 up.
    const auto wide = hn::PromoteTo(tag, v);
    const auto special = hn::Ge(hn::Abs(wide), hn::Set(tag, 0x1p16F));
    return hn::Or(wide, hn::IfThenElseZero(special, hn::Inf(tag)));
  } else if constexpr (sizeof(To) > sizeof(From)) {
    return hn::PromoteTo(tag, v);
  } else if constexpr (sizeof(To) == sizeof(From)) {
    return hn::ConvertTo(tag, v);
  } else if constexpr (std::is_integral_v<From> && std::is_integral_v<To>) {
    const auto bits = hn::BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), v);
    return hn::BitCast(tag, hn::TruncateTo(hn::RebindToUnsigned<decltype(tag)>(), bits));
  } else {
    return hn::DemoteTo(tag, v);
  }
}

// 1 or 0, as int32.
template <typename D>
HWY_INLINE auto BoolsFromMask(D /*tag*/, hn::Mask<D> mask) {
  const hn::RebindToSigned<D> tag;
  return Cast<int32_t>(hn::IfThenElseZero(hn::RebindMask(tag, mask), hn::Set(tag, 1)));
}

// The body of a UnaryLoop. `function` gets few enough lanes to widen them to `Widest`.
template <typename From, typename To, typename Widest = To, typename Function>
HWY_INLINE void MapVectors(const std::byte* input, std::byte* output, size_t count,
                           const Function& function) {
  const TagBeside<From, Widest> from;
  const hn::Rebind<To, decltype(from)> to;
  for (size_t i = 0; i < count; i += hn::MaxLanes(from)) {
    hn::StoreU(function(hn::LoadU(from, reinterpret_cast<const From*>(input) + i)), to,
               reinterpret_cast<To*>(output) + i);
  }
}

template <typename From, typename To>
void CastLoop(const std::byte* input, std::byte* output, size_t count) {
  MapVectors<From, To>(input, output, count, [](auto v) HWY_ATTR { return Cast<To>(v); });
}

template <typename Stored, typename Lane>
void RoundLoop(const std::byte* input, std::byte* output, size_t count) {
  MapVectors<Lane, Lane>(input, output, count,
                         [](auto v) HWY_ATTR { return Cast<Lane>(Cast<Stored>(v)); });
}

template <typename T>
void NonzeroLoop(const std::byte* input, std::byte* output, size_t count) {
  MapVectors<T, int32_t>(input, output, count, [](auto v) HWY_ATTR {
    return BoolsFromMask(Tag<T>(), hn::Not(hn::Eq(v, hn::Zero(Tag<T>()))));
  });
}

inline void WidenBools(const std::byte* input, std::byte* output, size_t count) {
  MapVectors<uint8_t, int32_t>(input, output, count, [](auto v) HWY_ATTR {
    return Cast<int32_t>(hn::Min(v, hn::Set(hn::DFromV<decltype(v)>(), 1)));
  });
}

template <typename T>
void AddCasts(DTypeLoops& loops) {
  if constexpr (!std::is_same_v<T, float>) loops.cast[DType::kFloat32] = CastLoop<T, float>;
  if constexpr (!std::is_same_v<T, double>) loops.cast[DType::kFloat64] = CastLoop<T, double>;
  if constexpr (!std::is_same_v<T, int32_t>) loops.cast[DType::kInt32] = CastLoop<T, int32_t>;
  if constexpr (!std::is_same_v<T, int64_t>) loops.cast[DType::kInt64] = CastLoop<T, int64_t>;
  loops.cast[DType::kBool] = NonzeroLoop<T>;
}

template <typename Stored, typename Lane>
void AddWidening(DTypeLoops& loops) {
  loops.widen = CastLoop<Stored, Lane>;
  loops.narrow = CastLoop<Lane, Stored>;
  loops.round = RoundLoop<Stored, Lane>;
}

}  // namespace gpuyard::server::HWY_NAMESPACE
