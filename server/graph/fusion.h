// Decides which expressions are stored in memory, as "roots". Every other one that is needed is
// computed inside the kernel of a root in its pin class.
#pragma once

#include <span>
#include <vector>

#include "server/graph/expression.h"

namespace gpuyard::server {

// An expression, and how a kernel reads it from the kernel's own coordinates.
struct Reading {
  int32_t id = kNone;
  IndexMap map;
};

// Where a kernel's coordinates run, and how its root reads its input or is laid out in them.
struct Pass {
  Shape shape;
  IndexMap map;
  std::optional<Reduction> reduction;
};

class Fusion {
 public:
  Fusion(const Expressions& expressions, std::span<const int32_t> outputs);

  // Itself if it is stored, a root that computes it if not, and kNone if nothing needs it.
  int32_t RootOf(int32_t id) const { return states_[id].stored ? id : states_[id].root; }

  // The rest is for the roots that become a MapKernel.
  static bool IsMap(const Expression& root);
  Pass PassOf(int32_t root) const;
  // The element ops that a root's kernel computes, each after its inputs.
  std::vector<Reading> MembersOf(int32_t root) const;
  // Whether a root's kernel makes this one from nothing, wherever it needs it.
  bool IsImmediate(int32_t id, int32_t root) const;

  // Follows views in a root's pin class to what they show.
  Reading LookThrough(Reading reading, int32_t root) const;
  // How an element op that a kernel reads by `member.map` reads its input.
  Reading InputOf(const Reading& member, size_t index) const;

  // What a product reads for an operand: what lies behind its views, if a library can read that.
  std::pair<int32_t, MatrixView> MatrixOf(int32_t product, size_t operand) const;

 private:
  struct State {
    bool stored = false;
    // The root that last read it, and how. If two readings differ, it is stored.
    int32_t root = kNone;
    IndexMap map;
    int32_t next_member = kNone;
    // For a root. The two counts are upper bounds.
    int32_t first_member = kNone;
    int32_t inputs = 0;
    int32_t instructions = 0;
    int64_t elements = 0;
  };

  bool FitsIn(int32_t id, int32_t root) const;
  void VisitRoot(int32_t id);
  void Join(int32_t id, int32_t root);
  void Read(Reading reading, int32_t root);
  void MarkViews(int32_t from, int32_t to, int32_t root);

  const Expressions& expressions_;
  std::vector<State> states_;
};

}  // namespace gpuyard::server
