// Sorts rows inside the output. Each word holds an element's key above its position, so the words
// are all different, and Highway's unstable sort gives the stable order.

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <span>

#include "server/protocol/sort_keys.h"
#include "server/worker/cpu/kernels.h"
#include "server/worker/cpu/parallel.h"

namespace gpuyard::server {
namespace {

constexpr int64_t kSortedPerThread = 16 << 10;

void SortWords(std::span<uint64_t> words) {
  // A scatter's indices are often in order already.
  if (!std::ranges::is_sorted(words)) hwy::VQSort(words.data(), words.size(), hwy::SortAscending());
}

// `Bits` is the unsigned type of the elements' size.
template <typename Bits>
class RowSorter {
 public:
  explicit RowSorter(const SortKernel& kernel)
      : format_(SortKeyFormatOf(kernel.dtype)),
        flip_(kernel.descending ? ~Bits{0} : 0),
        needed_(kernel.needed),
        position_bits_(std::bit_width(static_cast<uint64_t>(kernel.length - 1))) {}

  void Sort(const Bits* row, std::span<uint64_t> words) const {
    uint64_t least = ~uint64_t{0};
    uint64_t greatest = 0;
    for (size_t i = 0; i < words.size(); ++i) {
      words[i] = Key(row[i]);
      least = std::min(least, words[i]);
      greatest = std::max(greatest, words[i]);
    }
    // Keys of 64 bits may not fit beside a position. Their low bits are then left for a second
    // sort.
    const int dropped =
        std::max(static_cast<int>(std::bit_width(greatest - least)) + position_bits_ - 64, 0);
    for (size_t i = 0; i < words.size(); ++i) words[i] = Word((words[i] - least) >> dropped, i);
    words = KeepNeeded(words, /*with_ties=*/dropped > 0);
    SortWords(words);
    for (auto run = words.begin(); dropped > 0 && run != words.end();) {
      const auto end =
          std::find_if(run, words.end(), [&](uint64_t word) { return !Ties(word, *run); });
      if (end - run > 1) {
        for (uint64_t& word : std::span(run, end)) {
          // The bits that are shifted out are the same in the whole run.
          word = Word(Key(row[Position(word)]) - least, Position(word));
        }
        SortWords({run, end});
      }
      run = end;
    }
    for (uint64_t& word : words) word = Position(word);
  }

 private:
  Bits Key(Bits bits) const {
    const auto sign = static_cast<Bits>(format_.sign);
    const auto infinity = static_cast<Bits>(format_.infinity);
    if (infinity == 0) return bits ^ sign ^ flip_;
    const Bits size = bits & (sign - 1);
    const Bits number = (bits & sign) != 0 ? sign - size : sign + size;
    return (size > infinity ? sign + infinity + 1 : number) ^ flip_;
  }

  uint64_t Word(uint64_t key, uint64_t position) const { return key << position_bits_ | position; }
  uint64_t Position(uint64_t word) const { return word & ((uint64_t{1} << position_bits_) - 1); }
  bool Ties(uint64_t a, uint64_t b) const { return (a ^ b) >> position_bits_ == 0; }

  // Moves the least words to the front, and gives them.
  std::span<uint64_t> KeepNeeded(std::span<uint64_t> words, bool with_ties) const {
    if (needed_ == words.size()) return words;
    hwy::VQSelect(words.data(), words.size(), needed_ - 1, hwy::SortAscending());
    if (!with_ties) return words.first(needed_);
    const uint64_t last = words[needed_ - 1];
    const auto rest = std::ranges::partition(words.subspan(needed_),
                                             [&](uint64_t word) { return Ties(word, last); });
    return words.first(words.size() - rest.size());
  }

  SortKeyFormat format_;
  Bits flip_;
  size_t needed_;
  int position_bits_;
};

template <typename Bits>
CompiledKernel SortRows(const SortKernel& kernel) {
  return [kernel](const Launch& launch) {
    const auto* x = reinterpret_cast<const Bits*>(launch.inputs[0]);
    auto* words = reinterpret_cast<uint64_t*>(launch.output);
    ParallelFor(
        kernel.rows, DivideUp(kSortedPerThread, kernel.length), [&](int64_t begin, int64_t end) {
          const RowSorter<Bits> sorter(kernel);
          for (int64_t at = begin * kernel.length; at < end * kernel.length; at += kernel.length) {
            sorter.Sort(x + at, {words + at, words + at + kernel.length});
          }
        });
    return absl::OkStatus();
  };
}

}  // namespace

CompiledKernel CompileForCpu(const SortKernel& kernel) {
  const int64_t size = DTypeSize(kernel.dtype);
  if (size == 1) return SortRows<uint8_t>(kernel);
  if (size == 2) return SortRows<uint16_t>(kernel);
  return size == 4 ? SortRows<uint32_t>(kernel) : SortRows<uint64_t>(kernel);
}

}  // namespace gpuyard::server
