#pragma once

#include <cstdint>
#include <list>
#include <unordered_map>
#include <utility>

namespace gpuyard::server {

// A map that forgets its least recently used entries once their weights pass a budget. The newest
// always stays. Not thread-safe.
template <typename Key, typename Value>
class LruCache {
 public:
  explicit LruCache(int64_t budget) : budget_(budget) {}

  // Counts as a use. The pointer is valid until the next Insert.
  Value* Find(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->value;
  }

  // Keeps the old value if the key is there. Calls `on_evicted` with each key that has to go.
  template <typename OnEvicted>
  void Insert(const Key& key, Value value, int64_t weight, const OnEvicted& on_evicted) {
    if (Find(key) != nullptr) return;
    entries_.push_front({key, std::move(value), weight});
    index_.emplace(key, entries_.begin());
    weight_ += weight;
    while (weight_ > budget_ && entries_.size() > 1) {
      const Entry& oldest = entries_.back();
      on_evicted(oldest.key);
      weight_ -= oldest.weight;
      index_.erase(oldest.key);
      entries_.pop_back();
    }
  }

  void Insert(const Key& key, Value value, int64_t weight) {
    Insert(key, std::move(value), weight, [](const Key&) {});
  }

  void Erase(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return;
    weight_ -= found->second->weight;
    entries_.erase(found->second);
    index_.erase(found);
  }

 private:
  struct Entry {
    Key key;
    Value value;
    int64_t weight;
  };

  int64_t budget_;
  int64_t weight_ = 0;
  std::list<Entry> entries_;  // Newest first.
  std::unordered_map<Key, typename std::list<Entry>::iterator> index_;
};

}  // namespace gpuyard::server
