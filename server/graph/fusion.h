// Decides which expressions are stored in memory, as "roots". Every other one that is needed is
// computed inside the kernel of a root in its pin class.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>
#include <vector>

#include "server/graph/epilogues.h"
#include "server/graph/lookahead.h"

namespace gpuyard::server {

// A kernel's loops, and how its root reads its input or is laid out in them.
struct Pass {
  Shape shape;
  StridedView view;
  std::optional<Reduction> reduction;
};

// Whether the element op may meet a DataFault.
bool CanFail(const Expression& element);

class Fusion {
 public:
  Fusion(const Expressions& expressions, std::span<const int32_t> outputs);

  // Itself if it is stored, a root that computes it if not, and kNone if nothing needs it.
  int32_t RootOf(int32_t id) const { return states_[id].stored ? id : states_[id].root; }

  // Null unless the root is the last step of a product's or a convolution's epilogue.
  const FoldedEpilogue* EpilogueOf(int32_t root) const;
  // What the kernel of any root but a map reads, in order.
  absl::InlinedVector<int32_t, 4> InputsOf(int32_t root) const;
  // What a product reads for an operand: what lies behind its views, if a library can read that.
  std::pair<int32_t, MatrixView> MatrixOf(int32_t product, size_t operand) const;

  // The rest is for the roots that become a MapKernel or a RowKernel.
  bool IsMap(int32_t root) const;
  Pass PassOf(int32_t root) const;
  // The element ops and the totals of rows that a root's kernel computes, each after its inputs.
  std::vector<Reading> MembersOf(int32_t root) const;
  // How loops over `shape` read an input of such a member.
  Reading OperandOf(const Reading& member, size_t index, const Shape& shape) const;
  // Whether a root's kernel makes this one from nothing, wherever it needs it.
  bool IsImmediate(int32_t id, int32_t root) const;
  // Whether it widens a half type. Each kernel does that as it reads, so none stores the result.
  bool WidensOnReading(int32_t id, int32_t root) const;

 private:
  struct State {
    bool stored = false;
    bool passed_over = false;  // Its root does its work, but not as a member.
    // The root that last read it, and how. If two readings differ, it is stored.
    int32_t root = kNone;
    StridedView view;
    int32_t next_member = kNone;
    int32_t pass = kNone;  // For a root that is a map: its place among `passes_`.
  };

  struct GrowingPass {
    Shape shape;
    int64_t elements = 0;
    int32_t first_member = kNone;
    // These two are upper bounds.
    size_t inputs = 0;
    size_t instructions = 0;
    // It takes no totals if it reduces, or if it can fail.
    bool takes_totals = true;
    bool reduces = false;
    int64_t row_length = 0;  // 0 until a member follows from a total.
    size_t totals = 0;
  };

  absl::InlinedVector<int32_t, 4> NamedInputsOf(int32_t root) const;
  bool FitsIn(int32_t id, int32_t root) const;
  static bool HasRoomForRows(const GrowingPass& pass, int64_t length);
  void VisitRoot(int32_t id);
  void VisitMap(int32_t id);
  void Join(int32_t id, int32_t root);
  void Read(Reading reading, int32_t root);
  void MarkViews(int32_t from, int32_t to, int32_t root);

  const Expressions& expressions_;
  const std::vector<int32_t> reads_;
  const Lookahead lookahead_;
  std::vector<State> states_;
  std::vector<GrowingPass> passes_;
  absl::flat_hash_map<int32_t, FoldedEpilogue> epilogues_;  // By root.
};

}  // namespace gpuyard::server
