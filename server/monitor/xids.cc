#include "server/monitor/xids.h"

#include <algorithm>
#include <initializer_list>

namespace gpuyard::server {
namespace {

struct XidRange {
  int32_t first;
  int32_t last = first;
};

bool IsAmong(int32_t xid, std::initializer_list<XidRange> ranges) {
  return std::ranges::any_of(ranges,
                             [&](XidRange it) { return it.first <= xid && xid <= it.last; });
}

}  // namespace

// As in the catalog of driver 610.
XidAction ActionForXid(int32_t xid) {
  // clang-format off
  if (IsAmong(xid, {{8}, {11}, {13}, {25}, {31, 32}, {39, 41}, {60}, {68, 72}, {75, 77}, {80},
                    {82, 86}, {88, 89}, {94}, {96, 105}, {126, 135}, {139}})) {
    return XidAction::kRestartProgram;
  }
  // 45 follows another error, or a program's being killed.
  if (IsAmong(xid, {{14}, {37, 38}, {43, 45}, {63}, {66, 67}, {92, 93}, {106, 108}, {121}, {137},
                    {141}, {152, 153}, {157}, {160, 165}, {168}})) {
    return XidAction::kNone;
  }
  // clang-format on
  if (IsAmong(xid, {{144, 150}, {154}, {159}, {166, 167}, {169, 172}}))
    return XidAction::kAskDriver;
  return XidAction::kResetGpu;
}

}  // namespace gpuyard::server
