// Elementary functions of float32 and float64 vectors. Highway's own hold only on parts of their
// domains, and not for infinities or NaN. Part of vector_math.cc.

namespace gpuyard::server::HWY_NAMESPACE {

template <typename V>
constexpr bool kIsSingle = sizeof(hn::TFromV<V>) == 4;

template <typename V>
HWY_INLINE V Splat(double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(value));
}

// The polynomial with the first `kTerms` of these coefficients, from the constant term up.
template <size_t kTerms, typename V, size_t kSize>
HWY_INLINE V Polynomial(V x, const std::array<double, kSize>& coefficients) {
  V sum = Splat<V>(coefficients[kTerms - 1]);
#pragma GCC unroll 16
  for (size_t i = kTerms - 1; i > 0; --i) sum = hn::MulAdd(sum, x, Splat<V>(coefficients[i - 1]));
  return sum;
}

// 1 / first!, ratio / (first + step)!, ratio^2 / (first + 2 step)!, ...
constexpr std::array<double, 12> InverseFactorials(int first, int step, double ratio) {
  std::array<double, 12> terms{};
  double term = 1;
  for (int n = 1, i = 0; i < 12; ++n) {
    term /= n;
    if (n != first + i * step) continue;
    terms[i++] = term;
    term *= ratio;
  }
  return terms;
}

// Adding this to a small number rounds it, and leaves the whole number in the sum's low bits.
template <typename V>
HWY_INLINE V RoundingShift() {
  return Splat<V>(kIsSingle<V> ? 0x1.8p23 : 0x1.8p52);
}

// 2^n for a whole n in the range of normal exponents.
template <typename V>
HWY_INLINE V PowerOfTwo(V n) {
  const hn::DFromV<V> tag;
  const V biased = hn::Add(n, hn::Add(RoundingShift<V>(), Splat<V>(kIsSingle<V> ? 127 : 1023)));
  const auto bits = hn::BitCast(hn::RebindToUnsigned<decltype(tag)>(), biased);
  return hn::BitCast(tag, hn::ShiftLeft<hwy::MantissaBits<hn::TFromV<V>>()>(bits));
}

// ln 2 in two parts. The first is short enough for its product with an exponent to be exact.
template <typename V>
HWY_INLINE V Ln2High() {
  return Splat<V>(kIsSingle<V> ? 0x1.62e4p-1 : 0x1.62e42fefa2p-1);
}

template <typename V>
HWY_INLINE V Ln2Low() {
  return Splat<V>(kIsSingle<V> ? 0x1.7f7d1cf79abcap-20 : 0x1.9ef35793c7673p-41);
}

// Returns p and sets the whole number n, such that e^x = 2^n (1 + p).
template <typename V>
HWY_INLINE V SplitExp(V x, V& n) {
  // (e^r - 1 - r) / r^2: a minimax fit for float32, and its series for float64.
  static constexpr auto kSeries =
      kIsSingle<V> ? std::array<double, 12>{0.49999997, 0.166665435, 0.0416672006, 0.00836653821,
                                            0.00138825178}
                   : InverseFactorials(2, 1, 1);
  const V shifted = hn::MulAdd(x, Splat<V>(std::numbers::log2e), RoundingShift<V>());
  n = hn::Sub(shifted, RoundingShift<V>());
  const V r = hn::NegMulAdd(n, Ln2Low<V>(), hn::NegMulAdd(n, Ln2High<V>(), x));
  return hn::MulAdd(hn::Mul(r, r), Polynomial<(kIsSingle<V> ? 5 : 12)>(r, kSeries), r);
}

// These keep a NaN. Only on x86 do hn::Min and hn::Max, and only as their second operand.
template <typename V>
HWY_INLINE V AtMost(V x, double limit) {
  if constexpr (HWY_TARGET <= HWY_SSE2) return hn::Min(Splat<V>(limit), x);
  return hn::IfThenElse(hn::Gt(x, Splat<V>(limit)), Splat<V>(limit), x);
}

template <typename V>
HWY_INLINE V AtLeast(V x, double limit) {
  if constexpr (HWY_TARGET <= HWY_SSE2) return hn::Max(Splat<V>(limit), x);
  return hn::IfThenElse(hn::Lt(x, Splat<V>(limit)), Splat<V>(limit), x);
}

template <typename V>
HWY_INLINE V Exp(V x) {
  // Beyond these limits the result is 0 or infinite. Well within them, it takes less work.
  constexpr double kLimit = kIsSingle<V> ? 105 : 746;
  V n;
  if (HWY_LIKELY(hn::AllTrue(hn::DFromV<V>(), hn::Lt(hn::Abs(x), Splat<V>(kLimit / 2))))) {
    const V fraction = hn::Add(SplitExp(x, n), Splat<V>(1));
    return hn::Mul(fraction, PowerOfTwo(n));
  }
  const V fraction = hn::Add(SplitExp(AtLeast(AtMost(x, kLimit), -kLimit), n), Splat<V>(1));
#if HWY_TARGET <= HWY_AVX3
  return hn::MulByFloorPow2(fraction, n);
#else
  // 2^n itself may be out of range.
  const V half = hn::Sub(hn::MulAdd(n, Splat<V>(0.5), RoundingShift<V>()), RoundingShift<V>());
  return hn::Mul(hn::Mul(fraction, PowerOfTwo(half)), PowerOfTwo(hn::Sub(n, half)));
#endif
}

// For x whose e^x is far from overflow and underflow.
template <typename V>
HWY_INLINE V ModerateExpm1(V x) {
  V n;
  const V p = SplitExp(x, n);
  const V scale = PowerOfTwo(n);
  return hn::MulAdd(scale, p, hn::Sub(scale, Splat<V>(1)));
}

// Beyond this, adding 1 to e^x or e^-x to 1 changes nothing.
constexpr double kExpSaturates = 40;

template <typename V>
HWY_INLINE V Expm1(V x) {
  const V moderate = hn::CopySign(ModerateExpm1(AtLeast(x, -kExpSaturates)), x);
  const auto large = hn::Gt(x, Splat<V>(kExpSaturates));
  return hn::AllFalse(hn::DFromV<V>(), large) ? moderate : hn::IfThenElse(large, Exp(x), moderate);
}

template <typename V>
HWY_INLINE V Tanh(V x) {
  const V size = hn::Abs(x);
  const V t = ModerateExpm1(AtMost(hn::Add(size, size), kExpSaturates));
  return hn::CopySignToAbs(hn::Div(t, hn::Add(t, Splat<V>(2))), x);
}

template <typename V>
HWY_INLINE V Log(V x) {
  using T = hn::TFromV<V>;
  constexpr int kBits = hwy::MantissaBits<T>();
  constexpr double kBias = kIsSingle<V> ? 127 : 1023;
  const hn::DFromV<V> tag;
  const hn::RebindToUnsigned<decltype(tag)> bits_tag;
  const auto bits = [&](V value) HWY_ATTR { return hn::BitCast(bits_tag, value); };

  // x = 2^n (1 + f), where 1 + f is between the square roots of 1/2 and 2.
  const auto subnormal = hn::Lt(x, Splat<V>(std::numeric_limits<T>::min()));
  const V normal = hn::IfThenElse(subnormal, hn::Mul(x, Splat<V>(0x1p60)), x);
  const auto least = bits(Splat<V>(std::numbers::sqrt2 / 2));
  const auto moved = hn::Add(bits(normal), hn::Sub(bits(Splat<V>(1)), least));
  const auto fraction = hn::And(moved, hn::Set(bits_tag, hwy::MantissaMask<T>()));
  const V f = hn::Sub(hn::BitCast(tag, hn::Add(fraction, least)), Splat<V>(1));
  const V exponent =
      hn::BitCast(tag, hn::Add(hn::ShiftRight<kBits>(moved), bits(RoundingShift<V>())));
  const V n = hn::Sub(hn::Sub(exponent, RoundingShift<V>()),
                      hn::IfThenElse(subnormal, Splat<V>(kBias + 60), Splat<V>(kBias)));

  // log(1 + f) = 2 atanh(s) = 2s + 2s^3 / 3 + ..., and 2s = f - sf.
  static constexpr std::array kSeries = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11,
                                         2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
  const V s = hn::Div(f, hn::Add(f, Splat<V>(2)));
  const V z = hn::Mul(s, s);
  const V rest = hn::NegMulAdd(z, Polynomial<(kIsSingle<V> ? 4 : 10)>(z, kSeries), f);
  V result = hn::MulAdd(n, Ln2High<V>(), hn::MulAdd(n, Ln2Low<V>(), hn::NegMulAdd(s, rest, f)));

  result = hn::IfThenElse(hn::Lt(x, hn::Inf(tag)), result, x);
  result = hn::IfThenElse(hn::Eq(x, hn::Zero(tag)), hn::Neg(hn::Inf(tag)), result);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(tag)), hn::NaN(tag), result);
}

template <typename V>
HWY_INLINE V Log1p(V x) {
  const V sum = hn::Add(x, Splat<V>(1));
  // What rounding took from the sum, times the logarithm's slope. It is NaN at -1 and infinity.
  const V lost = hn::Div(hn::Sub(x, hn::Sub(sum, Splat<V>(1))), sum);
  return hn::CopySign(hn::Add(Log(sum), hn::IfThenZeroElse(hn::IsNaN(lost), lost)), x);
}

// sin(x + kQuarterTurns pi / 2) for |x| up to kSineLimit, as accurately as T needs.
constexpr double kSineLimit = 0x1p20;

template <typename T, int kQuarterTurns>
HWY_INLINE Vector<double> ModerateSine(Vector<double> x) {
  using V = Vector<double>;
  static constexpr auto kSine = InverseFactorials(3, 2, -1);
  static constexpr auto kCosine = InverseFactorials(2, 2, -1);
  constexpr size_t kTerms = sizeof(T) == 4 ? 4 : 8;
  const V shifted = hn::MulAdd(x, Splat<V>(2 / std::numbers::pi), RoundingShift<V>());
  const V n = hn::Sub(shifted, RoundingShift<V>());
  // pi / 2 in parts whose products with n, but for the last, are exact.
  V r = hn::NegMulAdd(n, Splat<V>(0x1.921fb544p0), x);
  r = hn::NegMulAdd(n, Splat<V>(0x1.0b4611a6p-34), r);
  r = hn::NegMulAdd(n, Splat<V>(0x1.3198a2ep-69), r);
  r = hn::NegMulAdd(n, Splat<V>(0x1.b839a252049c1p-104), r);
  const V z = hn::Mul(r, r);
  const V sine = hn::CopySign(hn::NegMulAdd(hn::Mul(r, z), Polynomial<kTerms>(z, kSine), r), r);
  const V cosine = hn::NegMulAdd(z, Polynomial<kTerms>(z, kCosine), Splat<V>(1));

  const Tag<double> tag;
  const Tag<uint64_t> bits_tag;
  const auto quadrant = hn::Add(hn::BitCast(bits_tag, shifted), hn::Set(bits_tag, kQuarterTurns));
  const auto odd = hn::RebindMask(tag, hn::TestBit(quadrant, hn::Set(bits_tag, 1)));
  const V sign = hn::BitCast(tag, hn::ShiftLeft<63>(hn::ShiftRight<1>(quadrant)));
  return hn::Xor(hn::IfThenElse(odd, cosine, sine), sign);
}

template <typename T, int kQuarterTurns>
HWY_INLINE Vector<double> Sine(Vector<double> x) {
  const Tag<double> tag;
  const auto moderate = ModerateSine<T, kQuarterTurns>(x);
  const auto huge = hn::Gt(hn::Abs(x), hn::Set(tag, kSineLimit));
  if (HWY_LIKELY(hn::AllFalse(tag, huge))) return moderate;
  std::array<double, hn::MaxLanes(tag)> lanes;
  hn::StoreU(x, tag, lanes.data());
  for (double& lane : lanes) lane = kQuarterTurns == 0 ? std::sin(lane) : std::cos(lane);
  return hn::IfThenElse(huge, hn::LoadU(tag, lanes.data()), moderate);
}

// erf(x) = 1 - e^(x p(x)), where p is a minimax fit of log(erfc(x)) / x, weighted by the error that
// it leaves in erf. Past the limit, erf rounds to 1. This gives the exponent, with the sign of x.
HWY_INLINE Vector<float> ErfExponent(Vector<float> x) {
  static constexpr std::array kFit = {1.12837917,      0.636619382,     0.10277783,
                                      -0.0191530635,   -0.000160396738, 0.0016670281,
                                      -0.000632837189, 0.000117641362,  -9.25627503e-06};
  const Vector<float> size = AtMost(hn::Abs(x), 3.95);
  return hn::CopySignToAbs(hn::Mul(size, Polynomial<kFit.size()>(size, kFit)), x);
}

HWY_INLINE Vector<float> ErfFromExponent(Vector<float> exponent) {
  return hn::CopySign(ModerateExpm1(hn::Or(exponent, Splat<Vector<float>>(-0.0))), exponent);
}

// Accurate enough for operands and results that are float32s.
HWY_INLINE Vector<double> SinglePow(Vector<double> x, Vector<double> y) {
  using V = Vector<double>;
  const Tag<double> tag;
  const V size = hn::Abs(x);
  const auto is_one = hn::Or(hn::Eq(y, hn::Zero(tag)), hn::Eq(size, Splat<V>(1)));
  const V power = hn::IfThenElse(is_one, Splat<V>(1), Exp(hn::Mul(y, Log(size))));
  const V half = hn::Mul(y, Splat<V>(0.5));
  const auto whole = hn::Eq(hn::Round(y), y);
  const auto odd = hn::AndNot(hn::Eq(hn::Round(half), half), whole);
  const auto undefined = hn::AndNot(whole, hn::And(hn::Lt(x, hn::Zero(tag)), hn::IsFinite(x)));
  return hn::IfThenElse(undefined, hn::NaN(tag),
                        hn::IfThenElse(odd, hn::CopySign(power, x), power));
}

// These two give NaN if either operand is NaN.
template <typename V>
HWY_INLINE V Least(V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
  } else {
    return hn::Min(a, b);
  }
}

template <typename V>
HWY_INLINE V Greatest(V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
  } else {
    return hn::Max(a, b);
  }
}

}  // namespace gpuyard::server::HWY_NAMESPACE
