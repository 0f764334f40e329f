#include "server/report/plan_drawing.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "common/text.h"
#include "server/report/report.h"

namespace gpuyard::server {
namespace {

// Graphviz takes minutes over much more, and nobody could read the result.
constexpr size_t kMaxDrawnNodes = 1000;
constexpr size_t kMaxDrawnEdges = 4000;
constexpr size_t kMaxLabelBytes = 48;
constexpr size_t kMaxTooltipBytes = 400;
constexpr size_t kMaxCopyLines = 3;
constexpr size_t kMaxOpLines = 5;
constexpr std::string_view kCopyStyle = R"(color="#c2410c" fontcolor="#c2410c" penwidth=2)";

using Lines = std::vector<std::string>;
// The bytes that go from one memory to another.
using Traffic = std::map<std::pair<int32_t, int32_t>, int64_t>;

// Graphviz gives a meaning to backslashes and to entities. XML forbids U+FFFE and U+FFFF.
std::string DotText(const Lines& lines, std::string_view backslash) {
  const auto escape = [&](std::string* out, const std::string& line) {
    *out += absl::StrReplaceAll(line, {{"\\", backslash},
                                       {"\"", "\\\""},
                                       {"&", "&amp;"},
                                       {"\uFFFE", "\uFFFD"},
                                       {"\uFFFF", "\uFFFD"}});
  };
  return absl::StrCat("\"", absl::StrJoin(lines, "\\n", escape), "\"");
}

std::string DotLabel(const Lines& lines) { return "label=" + DotText(lines, R"(\\)"); }

// It reads a tooltip's escapes twice.
std::string DotTooltip(const Lines& lines) { return "tooltip=" + DotText(lines, R"(\\\\)"); }

std::string_view ColourOf(const DeviceModel& device) {
  static constexpr std::array<std::string_view, 12> kGpus = {
      "#a9d1f7", "#fbd38d", "#b2e3b4", "#f5b5d0", "#cdbcf2", "#f6ee94",
      "#9fe3dd", "#f4a99a", "#d4e59a", "#aab6f0", "#dcc2a4", "#eab4ef"};
  static constexpr std::array<std::string_view, 4> kCpus = {"#e4e4e4", "#bdbdbd", "#d5dce3",
                                                            "#d9d4c7"};
  return device.is_gpu ? kGpus[device.index % kGpus.size()] : kCpus[device.index % kCpus.size()];
}

std::string NodeCountText(int64_t count) {
  return absl::StrCat(count, count == 1 ? " node" : " nodes");
}

bool IsTooLargeToDraw(const Graph& graph) {
  size_t edges = 0;
  for (const Node& node : graph.nodes) edges += node.inputs.size();
  return graph.nodes.size() > kMaxDrawnNodes || edges > kMaxDrawnEdges;
}

class PlanPainter {
 public:
  PlanPainter(const PlannedJob& planned, const Machine& machine)
      : plan_(*planned.plan),
        graph_(*plan_.program->graph),
        machine_(machine),
        summary_(SummarizePlan(planned, machine)) {}

  std::string Draw(bool detail) && {
    dot_ = R"(digraph plan {
  graph [fontname="Helvetica" fontsize=10 labelloc=b ranksep=0.3 tooltip=" "];
  node [fontname="Helvetica" fontsize=10 shape=box style=filled];
  edge [fontname="Helvetica" fontsize=9 color="#555555" arrowsize=0.7];
)";
    if (detail || !IsTooLargeToDraw(graph_)) {
      DrawNodes();
      DrawLegend("");
    } else {
      DrawDevices();
      DrawLegend(absl::StrCat(NodeCountText(std::ssize(graph_.nodes)),
                              ", drawn by device; ask for detail to draw each."));
    }
    return std::move(dot_ += "}\n");
  }

 private:
  void DrawNodes() {
    std::vector<Traffic> copies(graph_.nodes.size());
    for (const Report::Copy& copy : plan_.report.copies)
      copies[copy.node][{copy.source_memory, copy.destination_memory}] += copy.bytes;
    // Edges take the copies that they explain, and the rest are listed in their node's box.
    std::string edges;
    for (int32_t node = 0; node < std::ssize(graph_.nodes); ++node) {
      std::set<int32_t> drawn = {kNone};
      for (const Port& input : graph_.nodes[node].inputs) {
        if (!drawn.insert(input.node).second) continue;
        absl::StrAppend(&edges, "  n", input.node, " -> n", node,
                        EdgeStyle(TakeCopiesFor(node, copies[input.node])), ";\n");
      }
    }
    for (int32_t node = 0; node < std::ssize(graph_.nodes); ++node) DrawNode(node, copies[node]);
    dot_ += edges;
  }

  // Those that bring a tensor to `reader`, with the first leg of any that passes through the host.
  Traffic TakeCopiesFor(int32_t reader, Traffic& copies) const {
    Traffic taken;
    const auto take = [&](int32_t memory) {
      std::erase_if(copies, [&](const auto& copy) {
        return copy.first.second == memory && taken.insert(copy).second;
      });
    };
    for (const int32_t device : DevicesOf(plan_.report.placement[reader]))
      take(machine_.MemoryOf(device));
    if (!taken.empty() && taken.begin()->first.first == kHostMemory) take(kHostMemory);
    return taken;
  }

  std::string EdgeStyle(const Traffic& copies) const {
    if (copies.empty()) return "";
    const Lines each = CopyLines(copies);
    return absl::StrCat(" [", kCopyStyle, " ", DotLabel(BriefCopyLines(copies)), " ",
                        DotTooltip(each), " label", DotTooltip(each), "]");
  }

  Lines CopyLines(const Traffic& copies) const {
    Lines lines;
    lines.reserve(copies.size());
    for (const auto& [link, bytes] : copies) {
      // Downloads come first, as they happen.
      lines.insert(
          link.second == kHostMemory ? lines.begin() : lines.end(),
          absl::StrCat(" ", ShortName(machine_.MemoryName(link.first)), " → ",
                       ShortName(machine_.MemoryName(link.second)), ", ", BytesText(bytes), " "));
    }
    return lines;
  }

  Lines BriefCopyLines(const Traffic& copies) const {
    if (copies.size() <= kMaxCopyLines) return CopyLines(copies);
    int64_t total = 0;
    for (const auto& [link, bytes] : copies) total += bytes;
    return {absl::StrCat(" ", BytesText(total), " over ", copies.size(), " links ")};
  }

  void DrawNode(int32_t index, const Traffic& copies) {
    const Node& node = graph_.nodes[index];
    const Report::Placement& placement = plan_.report.placement[index];
    std::vector<std::string_view> names;
    std::vector<std::string_view> colours;
    for (const int32_t device : DevicesOf(placement)) {
      names.push_back(ShortName(machine_.devices[device].name));
      colours.push_back(ColourOf(machine_.devices[device]));
    }
    std::string where = absl::StrCat(" on ", absl::StrJoin(names, ", "));
    std::string style = absl::StrCat("fillcolor=\"", absl::StrJoin(colours, ":"), "\"");
    if (names.empty()) {
      where = absl::StrCat(", ", placement.rule);
      style = R"(style=dashed color="#777777" fontcolor="#777777")";
    } else if (names.size() > 1) {
      where = absl::StrCat(", split over ", names.size(), " devices");
      style += " style=striped";
    } else if (placement.part_of != kNone) {
      style += R"( style="filled,rounded")";
    }
    Lines label = {Abbreviate(node.name, kMaxLabelBytes), absl::StrCat(node.op->name, where)};
    std::ranges::move(BriefCopyLines(copies), std::back_inserter(label));
    Lines tooltip = {Abbreviate(absl::StrCat(node.name, ": ", placement.reason), kMaxTooltipBytes)};
    std::ranges::move(CopyLines(copies), std::back_inserter(tooltip));
    absl::StrAppend(&dot_, "  n", index, " [", DotLabel(label), " ", DotTooltip(tooltip), " ",
                    style, "];\n");
  }

  // A box for each memory, since that is what copies join.
  void DrawDevices() {
    std::vector<std::map<std::string_view, int64_t>> ops(machine_.capacity.size());
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      for (const int32_t device : DevicesOf(plan_.report.placement[i]))
        ++ops[machine_.MemoryOf(device)][graph_.nodes[i].op->name];
    }
    Traffic copies;
    std::set<int32_t> linked;
    for (const Report::Copy& copy : plan_.report.copies) {
      copies[{copy.source_memory, copy.destination_memory}] += copy.bytes;
      linked.insert({copy.source_memory, copy.destination_memory});
    }
    for (int32_t memory = 0; memory < std::ssize(ops); ++memory) {
      if (!ops[memory].empty() || linked.contains(memory)) DrawMemory(memory, ops[memory]);
    }
    for (const auto& [link, bytes] : copies) {
      absl::StrAppend(&dot_, "  m", link.first, " -> m", link.second, " [", kCopyStyle, " ",
                      DotLabel({absl::StrCat(" ", BytesText(bytes), " ")}), "];\n");
    }
  }

  void DrawMemory(int32_t memory, const std::map<std::string_view, int64_t>& ops) {
    const bool host = memory == kHostMemory;
    const DeviceModel& device =
        machine_.devices[host ? machine_.first_cpu() : Machine::GpuOf(memory)];
    std::vector<std::pair<std::string_view, int64_t>> commonest(ops.begin(), ops.end());
    std::ranges::sort(commonest, {},
                      [](const auto& op) { return std::pair(-op.second, op.first); });
    Lines label = {host ? "host" : DeviceLabel(device)};
    for (size_t i = 0; i < std::min(commonest.size(), kMaxOpLines); ++i)
      label.push_back(absl::StrCat(commonest[i].second, " ", commonest[i].first));
    if (commonest.size() > kMaxOpLines) label.emplace_back("and other ops");
    absl::StrAppend(&dot_, "  m", memory, " [", DotLabel(label), " fillcolor=\"", ColourOf(device),
                    "\"];\n");
  }

  // It is HTML, and so holds none of the user's text.
  void DrawLegend(std::string_view note) {
    dot_ += "  label=<<table border=\"0\" cellspacing=\"2\" cellpadding=\"3\">\n";
    for (const v1::DeviceSummary& entry : summary_.devices()) {
      const DeviceModel& device =
          *std::ranges::find(machine_.devices, entry.device(), &DeviceModel::name);
      absl::StrAppendFormat(
          &dot_, "    <tr><td bgcolor=\"%s\">%s</td><td align=\"left\">%s, %s</td></tr>\n",
          ColourOf(device), DeviceLabel(device), NodeCountText(entry.nodes()),
          SecondsText(entry.predicted_seconds()));
    }
    absl::StrAppend(&dot_, "    <tr><td colspan=\"2\">Predicted to take ",
                    SecondsText(summary_.predicted_seconds()), ".", note.empty() ? "" : "<br/>",
                    note, "</td></tr>\n  </table>>;\n");
  }

  const Plan& plan_;
  const Graph& graph_;
  const Machine& machine_;
  const v1::Report summary_;
  std::string dot_;
};

}  // namespace

std::string DrawPlan(const PlannedJob& planned, const Machine& machine, bool detail) {
  return PlanPainter(planned, machine).Draw(detail);
}

}  // namespace gpuyard::server
