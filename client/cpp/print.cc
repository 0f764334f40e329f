#include "gpuyard/print.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <ostream>

#include "client/cpp/elements.h"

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

}  // namespace

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  return out << TensorPrinter(tensor).Print();
}

}  // namespace gpuyard
