#include "gpuyard/print.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <ostream>

#include "client/cpp/elements.h"
#include "client/cpp/terminal_text.h"

namespace gpuyard {
namespace {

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
  // `element` gives the text of the element with a row-major index.
  TensorPrinter(const Shape& shape, std::function<std::string(int64_t)> element)
      : shape_(shape),
        element_(std::move(element)),
        abridged_(internal::CountLeaves(shape) > kMaxWholeLeaves) {}

  std::string Print() {
    Write(0, 0);
    // The first pass found the widest element, to which rows are now aligned.
    if (shape_.size() > 1) {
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
    if (axis == shape_.size() || shape_[axis] == 0) {
      const std::string leaf = axis == shape_.size() ? element_(index) : "[]";
      widest_ = std::max(widest_, leaf.size());
      text_.append(padded_width_ - std::min(padded_width_, leaf.size()), ' ').append(leaf);
      ++shown_;
      return;
    }
    const std::string separator =
        axis + 1 == shape_.size() ? ", " : ",\n" + std::string(axis + 1, ' ');
    const int64_t size = shape_[axis];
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

  const Shape& shape_;
  const std::function<std::string(int64_t)> element_;
  const bool abridged_;
  std::string text_;
  size_t widest_ = 0;
  size_t padded_width_ = 0;
  int64_t shown_ = 0;
};

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  const auto element = [&](int64_t index) {
    return ElementText(internal::ElementAt(tensor, index));
  };
  return out << TensorPrinter(tensor.shape(), element).Print();
}

std::ostream& operator<<(std::ostream& out, const StringTensor& strings) {
  const auto element = [&](int64_t index) {
    const std::string escaped =
        absl::StrReplaceAll(strings.values.at(index), {{"\\", "\\\\"}, {"\"", "\\\""}});
    return absl::StrCat("\"", internal::Printable(escaped), "\"");
  };
  return out << TensorPrinter(strings.shape, element).Print();
}

}  // namespace gpuyard
