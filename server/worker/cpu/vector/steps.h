// The steps of a tile program that use vectors. Part of vector_math.cc.

namespace gpuyard::server::HWY_NAMESPACE {

// The running values of a chain, for consecutive vectors. Many repay choosing each link's code.
template <typename T, size_t kVectors>
class ChainValues {
 public:
  HWY_INLINE void Run(const ChainLink* link, const ChainLink* end, const TileFrame& frame,
                      size_t first) {
    for (; link != end; ++link) {
      T* const operand = frame.At<T>(link->operand.place);
      if (link->op == ChainLink::Op::kStore) {
        Update([to = operand + first](auto v, size_t at) HWY_ATTR {
          hn::StoreU(v, Tag<T>(), to + at);
          return v;
        });
      } else if (kVectors > 1 && link->operand.uniform) {
        const Vector<T> value = hn::LoadU(Tag<T>(), operand);
        Apply(link->op, [&](size_t) HWY_ATTR { return value; });
      } else {
        const T* values = operand + (first & IndexMask(link->operand));
        Apply(link->op, [&](size_t at) HWY_ATTR { return hn::LoadU(Tag<T>(), values + at); });
      }
    }
  }

 private:
  template <typename Function>
  HWY_INLINE void Update(const Function& function) {
#pragma GCC unroll 16
    for (size_t k = 0; k < kVectors; ++k)
      values_[k] = function(values_[k], k * hn::MaxLanes(Tag<T>()));
  }

  template <typename Read>
  HWY_INLINE void Apply(ChainLink::Op op, const Read& operand) {
    using enum ChainLink::Op;
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define GPUYARD_LINK(name, result)                                         \
  case name:                                                               \
    return Update([&]([[maybe_unused]] auto v, [[maybe_unused]] size_t at) \
                      HWY_ATTR { return result; })
    switch (op) {
      GPUYARD_LINK(kLoad, operand(at));
      GPUYARD_LINK(kNeg, hn::Neg(v));
      GPUYARD_LINK(kAbs, hn::Abs(v));
      GPUYARD_LINK(kSquare, hn::Mul(v, v));
      GPUYARD_LINK(kAdd, hn::Add(v, operand(at)));
      GPUYARD_LINK(kSub, hn::Sub(v, operand(at)));
      GPUYARD_LINK(kSubFrom, hn::Sub(operand(at), v));
      GPUYARD_LINK(kMul, hn::Mul(v, operand(at)));
      GPUYARD_LINK(kMin, Least(v, operand(at)));
      GPUYARD_LINK(kMax, Greatest(v, operand(at)));
      default:
        break;
    }
    if constexpr (hwy::IsFloat<T>()) {
      switch (op) {
        GPUYARD_LINK(kSqrt, hn::Sqrt(v));
        GPUYARD_LINK(kDiv, hn::Div(v, operand(at)));
        GPUYARD_LINK(kDivInto, hn::Div(operand(at), v));
        default:
          break;
      }
    }
#undef GPUYARD_LINK
  }

  Vector<T> values_[kVectors] = {};
};

template <typename T>
HWY_FLATTEN void RunChain(const TileStep& step, const TileFrame& frame, size_t count) {
  constexpr size_t kLanes = hn::MaxLanes(Tag<T>());
  constexpr size_t kBlock = hwy::IsFloat<T>() ? 8 : 4;
  const ChainLink* begin = frame.links + step.links.begin;
  const ChainLink* end = frame.links + step.links.end;
  const bool fetches = frame.next_output != 0 && step.links.begin == 0;
  size_t i = 0;
  for (; i + kBlock * kLanes <= count; i += kBlock * kLanes) {
    for (size_t at = i * sizeof(T); fetches && at < (i + kBlock * kLanes) * sizeof(T); at += 64) {
      PrefetchToRead(frame.next_input + at);
      PrefetchToWrite(frame.next_output + at);
    }
    ChainValues<T, kBlock>().Run(begin, end, frame, i);
  }
  for (; i < count; i += kLanes) ChainValues<T, 1>().Run(begin, end, frame, i);
}

inline void RunConstant(const TileStep& step, const TileFrame& frame, size_t count) {
  const Tag<uint64_t> tag;
  const auto value = hn::Set(tag, step.constant);
  auto* result = frame.At<uint64_t>(step.result);
  for (size_t i = 0; i < count; i += hn::MaxLanes(tag)) hn::StoreU(value, tag, result + i);
}

// Reads an operand's vectors.
template <typename D>
class Reader {
 public:
  Reader(const TileFrame& frame, Operand operand)
      : values_(frame.At<hn::TFromD<D>>(operand.place)), mask_(IndexMask(operand)) {}

  HWY_INLINE hn::Vec<D> operator[](size_t i) const { return hn::LoadU(D(), values_ + (i & mask_)); }

 private:
  const hn::TFromD<D>* values_;
  size_t mask_;
};

template <typename T, ElementOp kOp>
void RunComparison(const TileStep& step, const TileFrame& frame, size_t count) {
  const Reader<Tag<T>> a(frame, step.a);
  const Reader<Tag<T>> b(frame, step.b);
  auto* result = frame.At<int32_t>(step.result);
  for (size_t i = 0; i < count; i += hn::MaxLanes(Tag<T>())) {
    const auto holds = kOp == ElementOp::kEqual  ? hn::Eq(a[i], b[i])
                       : kOp == ElementOp::kLess ? hn::Lt(a[i], b[i])
                                                 : hn::Le(a[i], b[i]);
    hn::StoreU(BoolsFromMask(Tag<T>(), holds), TagBeside<int32_t, T>(), result + i);
  }
}

template <typename T, ElementOp kOp>
void RunBitwise(const TileStep& step, const TileFrame& frame, size_t count) {
  const Reader<Tag<T>> a(frame, step.a);
  const Reader<Tag<T>> b(frame, step.b);
  T* result = frame.At<T>(step.result);
  for (size_t i = 0; i < count; i += hn::MaxLanes(Tag<T>())) {
    const auto bits = kOp == ElementOp::kBitAnd  ? hn::And(a[i], b[i])
                      : kOp == ElementOp::kBitOr ? hn::Or(a[i], b[i])
                                                 : hn::Xor(a[i], b[i]);
    hn::StoreU(bits, Tag<T>(), result + i);
  }
}

// T is the signed integer of the elements' size.
template <typename T>
void RunWhere(const TileStep& step, const TileFrame& frame, size_t count) {
  const Tag<T> tag;
  const Reader<TagBeside<int32_t, T>> condition(frame, step.a);
  const Reader<Tag<T>> yes(frame, step.b);
  const Reader<Tag<T>> no(frame, step.c);
  T* result = frame.At<T>(step.result);
  for (size_t i = 0; i < count; i += hn::MaxLanes(tag)) {
    const auto is_false = hn::Eq(Cast<T>(condition[i]), hn::Zero(tag));
    hn::StoreU(hn::IfThenElse(is_false, no[i], yes[i]), tag, result + i);
  }
}

inline void RunSinglePow(const TileStep& step, const TileFrame& frame, size_t count) {
  // Products are accurate enough for these powers. The tanh form of GELU has a cube.
  const float power = *frame.At<float>(step.b.place);
  if (step.b.uniform && !step.a.uniform && (power == 2 || power == 3)) {
    return MapVectors<float, float>(frame.places[step.a.place], frame.places[step.result], count,
                                    [power](auto x) HWY_ATTR {
                                      const auto square = hn::Mul(x, x);
                                      return power == 2 ? square : hn::Mul(square, x);
                                    });
  }
  using Half = TagBeside<float, double>;
  const Reader<Half> a(frame, step.a);
  const Reader<Half> b(frame, step.b);
  auto* result = frame.At<float>(step.result);
  for (size_t i = 0; i < count; i += hn::MaxLanes(Half())) {
    hn::StoreU(Cast<float>(SinglePow(Cast<double>(a[i]), Cast<double>(b[i]))), Half(), result + i);
  }
}

template <typename T, ElementOp kOp>
void FunctionLoop(const std::byte* input, std::byte* output, size_t count) {
  using enum ElementOp;
  using Widest = std::conditional_t<kOp == kSin || kOp == kCos, double, T>;
  MapVectors<T, T, Widest>(input, output, count, [](auto x) HWY_ATTR {
    // Processors with no instructions for the first three would lose the sign of a zero.
    if constexpr (kOp == kFloor) return hn::CopySign(hn::Floor(x), x);
    if constexpr (kOp == kCeil) return hn::CopySign(hn::Ceil(x), x);
    if constexpr (kOp == kRound) return hn::CopySign(hn::Round(x), x);
    if constexpr (kOp == kExp) return Exp(x);
    if constexpr (kOp == kExpm1) return Expm1(x);
    if constexpr (kOp == kLog) return Log(x);
    if constexpr (kOp == kLog1p) return Log1p(x);
    if constexpr (kOp == kSin) return Cast<T>(Sine<T, 0>(Cast<double>(x)));
    if constexpr (kOp == kCos) return Cast<T>(Sine<T, 1>(Cast<double>(x)));
    if constexpr (kOp == kAtan) return hn::Atan(hn::DFromV<decltype(x)>(), x);
    if constexpr (kOp == kTanh) return Tanh(x);
  });
}

// In two passes, since one long chain of dependent instructions would leave the processor waiting.
inline void ErfLoop(const std::byte* input, std::byte* output, size_t count) {
  MapVectors<float, float>(input, output, count, [](auto x) HWY_ATTR { return ErfExponent(x); });
  MapVectors<float, float>(output, output, count,
                           [](auto x) HWY_ATTR { return ErfFromExponent(x); });
}

inline void SigmoidLoop(const std::byte* input, std::byte* output, size_t count) {
  MapVectors<float, float>(input, output, count, [](auto x) HWY_ATTR {
    const auto one = Splat<decltype(x)>(1);
    return hn::Div(one, hn::Add(one, Exp(hn::Neg(x))));
  });
}

template <typename T, ElementOp... kOps>
void AddFunctions(DTypeLoops& loops) {
  ((loops.unary[kOps] = FunctionLoop<T, kOps>), ...);
}

template <typename T>
void AddSteps(DTypeLoops& loops) {
  using enum ElementOp;
  loops.chain = RunChain<T>;
  loops.steps[kWhere] = RunWhere<hwy::MakeSigned<T>>;
  loops.steps[kEqual] = RunComparison<T, kEqual>;
  loops.steps[kLess] = RunComparison<T, kLess>;
  loops.steps[kLessEqual] = RunComparison<T, kLessEqual>;
  if constexpr (hwy::IsFloat<T>()) {
    AddFunctions<T, kFloor, kCeil, kRound, kExp, kExpm1, kLog, kLog1p, kSin, kCos, kAtan, kTanh>(
        loops);
  } else {
    loops.steps[kBitAnd] = RunBitwise<T, kBitAnd>;
    loops.steps[kBitOr] = RunBitwise<T, kBitOr>;
    loops.steps[kBitXor] = RunBitwise<T, kBitXor>;
  }
  if constexpr (std::is_same_v<T, float>) {
    loops.unary[kErf] = ErfLoop;
    loops.sigmoid = SigmoidLoop;
    loops.steps[kPow] = RunSinglePow;
  }
}

}  // namespace gpuyard::server::HWY_NAMESPACE
