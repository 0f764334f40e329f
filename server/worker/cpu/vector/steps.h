// The steps of a tile program that use vectors. Part of vector_math.cc.

namespace gpuyard::server::HWY_NAMESPACE {

// NOLINTBEGIN(bugprone-macro-parentheses): its argument is a statement.
#define GPUYARD_FOR_EACH_VECTOR(statement)                                                   \
  _Pragma("GCC unroll 8") for (size_t k = 0; k < kVectors; ++k, at += stride) { statement; } \
  break
// NOLINTEND(bugprone-macro-parentheses)

// Runs a chain on kVectors vectors, from the element `first`. They repay choosing each link's code.
template <typename T, size_t kVectors>
HWY_INLINE void RunLinks(const ChainLink* link, const ChainLink* end, const TileFrame& frame,
                         size_t first) {
  using enum ChainLink::Op;
  const Tag<T> tag;
  Vector<T> v[kVectors] = {};
  for (; link != end; ++link) {
    const size_t mask = IndexMask(link->operand);
    const size_t stride = hn::MaxLanes(tag) & mask;
    T* at = frame.At<T>(link->operand.place) + (first & mask);
    switch (link->op) {
      case kLoad:
        GPUYARD_FOR_EACH_VECTOR(v[k] = hn::LoadU(tag, at));
      case kStore:
        GPUYARD_FOR_EACH_VECTOR(hn::StoreU(v[k], tag, at));
      case kNeg:
        GPUYARD_FOR_EACH_VECTOR(v[k] = hn::Neg(v[k]));
      case kAbs:
        GPUYARD_FOR_EACH_VECTOR(v[k] = hn::Abs(v[k]));
      case kSquare:
        GPUYARD_FOR_EACH_VECTOR(v[k] = hn::Mul(v[k], v[k]));
      case kAdd:
        GPUYARD_FOR_EACH_VECTOR(v[k] = hn::Add(v[k], hn::LoadU(tag, at)));
      case kSub:
        GPUYARD_FOR_EACH_VECTOR(v[k] = hn::Sub(v[k], hn::LoadU(tag, at)));
      case kSubFrom:
        GPUYARD_FOR_EACH_VECTOR(v[k] = hn::Sub(hn::LoadU(tag, at), v[k]));
      case kMul:
        GPUYARD_FOR_EACH_VECTOR(v[k] = hn::Mul(v[k], hn::LoadU(tag, at)));
      case kMin:
        GPUYARD_FOR_EACH_VECTOR(v[k] = Least(v[k], hn::LoadU(tag, at)));
      case kMax:
        GPUYARD_FOR_EACH_VECTOR(v[k] = Greatest(v[k], hn::LoadU(tag, at)));
      default:
        if constexpr (hwy::IsFloat<T>()) {
          if (link->op == kSqrt) {
            GPUYARD_FOR_EACH_VECTOR(v[k] = hn::Sqrt(v[k]));
          }
          if (link->op == kDiv) {
            GPUYARD_FOR_EACH_VECTOR(v[k] = hn::Div(v[k], hn::LoadU(tag, at)));
          }
          GPUYARD_FOR_EACH_VECTOR(v[k] = hn::Div(hn::LoadU(tag, at), v[k]));
        }
    }
  }
}

#undef GPUYARD_FOR_EACH_VECTOR

template <typename T>
void RunChain(const TileStep& step, const TileFrame& frame, size_t count) {
  constexpr size_t kLanes = hn::MaxLanes(Tag<T>());
  constexpr size_t kBlock = 8;
  const ChainLink* begin = frame.links + step.links.begin;
  const ChainLink* end = frame.links + step.links.end;
  size_t i = 0;
  for (; i + kBlock * kLanes <= count; i += kBlock * kLanes) {
    RunLinks<T, kBlock>(begin, end, frame, i);
  }
  for (; i < count; i += kLanes) RunLinks<T, 1>(begin, end, frame, i);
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
    if constexpr (kOp == kTanh) return Tanh(x);
    if constexpr (kOp == kErf) return Erf(x);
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
    AddFunctions<T, kFloor, kCeil, kRound, kExp, kExpm1, kLog, kLog1p, kSin, kCos, kTanh>(loops);
  }
  if constexpr (std::is_same_v<T, float>) {
    AddFunctions<T, kErf>(loops);
    loops.steps[kPow] = RunSinglePow;
  }
}

}  // namespace gpuyard::server::HWY_NAMESPACE
