#include "gpuyard/print.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <ostream>

#include "client/cpp/elements.h"
#include "client/cpp/terminal_text.h"
#include "common/text.h"

namespace gpuyard {
namespace {

using internal::Printable;
using internal::Table;

// A tensor with more entries than this shows only the ends of each dimension,
constexpr int64_t kMaxWholeLeaves = 256;
constexpr int64_t kEdgeEntries = 3;
// and one of many short dimensions stops after this many.
constexpr int64_t kMaxShownLeaves = 1000;

std::string ElementText(const internal::Element& element) {
  return std::visit(
      []<typename T>(T value) -> std::string {
        if constexpr (std::is_same_v<T, bool>) {
          return value ? "true" : "false";
        } else {
          // The shortest text that reads back as the same value.
          std::array<char, 32> text{};
          return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
        }
      },
      element);
}

class TensorPrinter {
 public:
  explicit TensorPrinter(const Tensor& tensor)
      : tensor_(tensor), abridged_(internal::CountLeaves(tensor.shape()) > kMaxWholeLeaves) {}

  std::string Print() {
    Write(0, 0);
    // The first pass found the widest element, to which rows are now aligned.
    if (tensor_.shape().size() > 1) {
      padded_width_ = widest_;
      shown_ = 0;
      text_.clear();
      Write(0, 0);
    }
    return text_;
  }

 private:
  // `index` counts the lists or elements at depth `axis`.
  void Write(size_t axis, int64_t index) {
    const Shape& shape = tensor_.shape();
    if (axis == shape.size() || shape[axis] == 0) {
      const std::string leaf =
          axis == shape.size() ? ElementText(internal::ElementAt(tensor_, index)) : "[]";
      widest_ = std::max(widest_, leaf.size());
      text_.append(padded_width_ - std::min(padded_width_, leaf.size()), ' ').append(leaf);
      ++shown_;
      return;
    }
    const std::string separator =
        axis + 1 == shape.size() ? ", " : ",\n" + std::string(axis + 1, ' ');
    const int64_t size = shape[axis];
    text_ += '[';
    for (int64_t i = 0; i < size; ++i) {
      if (i > 0) text_ += separator;
      if (shown_ >= kMaxShownLeaves) {
        text_ += "...";
        break;
      }
      if (abridged_ && i == kEdgeEntries && size > 2 * kEdgeEntries) {
        absl::StrAppend(&text_, "...", separator);
        i = size - kEdgeEntries;
      }
      Write(axis + 1, index * size + i);
    }
    text_ += ']';
  }

  const Tensor& tensor_;
  const bool abridged_;
  std::string text_;
  size_t widest_ = 0;
  size_t padded_width_ = 0;
  int64_t shown_ = 0;
};

std::string Label(const Device& device) { return device.name.empty() ? "(not ours)" : device.name; }

std::string Details(const Device& device) {
  std::string model = device.model;
  if (device.emulated && model.find("emulated") == std::string::npos) {
    model = model.empty() || model == "Emulated GPU" ? "emulated GPU" : model + " (emulated)";
  }
  if (device.cores == 0) return model;
  return absl::StrCat(model, ", ", device.cores, device.cores == 1 ? " core" : " cores",
                      device.vector_instructions.empty() ? "" : ", ", device.vector_instructions);
}

Table StateTable(const std::vector<Device>& devices) {
  Table table({"DEVICE", "STATE", "MEMORY USED", "CACHED", "QUEUE", "MODEL"});
  for (const Device& device : devices) {
    const std::string queue = absl::StrCat(device.jobs, device.jobs == 1 ? " job, " : " jobs, ",
                                           SecondsText(device.queued_seconds));
    table.AddRow({Label(device), device.state,
                  absl::StrCat(BytesText(device.memory_live_bytes), " / ",
                               BytesText(device.memory_total_bytes)),
                  device.memory_cached_bytes > 0 ? BytesText(device.memory_cached_bytes) : "",
                  device.jobs > 0 ? queue : "", Details(device)});
  }
  return table;
}

Table IdentityTable(const std::vector<const Device*>& gpus) {
  Table table({"DEVICE", "UUID", "PCI ID", "COMPUTE"});
  for (const Device* gpu : gpus) {
    table.AddRow({Label(*gpu), gpu->uuid, gpu->pci_id, gpu->compute_capability});
  }
  return table;
}

Table PeerTable(const std::vector<const Device*>& gpus) {
  std::vector<std::string> headings = {"PEER ACCESS"};
  for (const Device* gpu : gpus) headings.emplace_back(absl::StripPrefix(gpu->name, "/device:"));
  Table table(headings);
  for (const Device* from : gpus) {
    std::vector<std::string> row = {from->name};
    for (const Device* to : gpus) {
      const bool reaches = std::ranges::find(from->peers, to->name) != from->peers.end();
      row.emplace_back(from == to ? "-" : reaches ? "yes" : "no");
    }
    table.AddRow(row);
  }
  return table;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << TensorPrinter(tensor).Print();
}

std::ostream& operator<<(std::ostream& out, const DeviceList& list) {
  out << StateTable(list.devices);
  std::vector<const Device*> cards;
  std::vector<std::string> notes;
  for (const Device& device : list.devices) {
    if (device.type == "GPU" && !device.emulated) cards.push_back(&device);
    if (device.state_cause.empty()) continue;
    notes.push_back(absl::StrCat(device.name.empty() ? device.uuid : device.name, " is ",
                                 device.state, ": ", device.state_cause));
  }
  if (!cards.empty()) out << '\n' << IdentityTable(cards);
  std::erase_if(cards, [](const Device* card) { return card->name.empty(); });
  if (cards.size() > 1) out << '\n' << PeerTable(cards);
  notes.insert(notes.end(), list.notes.begin(), list.notes.end());
  if (!notes.empty()) out << '\n';
  for (const std::string& note : notes) out << "note: " << Printable(note) << '\n';
  return out;
}

}  // namespace gpuyard
