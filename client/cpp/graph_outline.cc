#include "client/cpp/graph_outline.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <set>

#include "client/cpp/node_state.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

// Room for a constant of the highest rank, and well within what protobuf parses.
constexpr size_t kMaxDepth = 32;

using Position = std::string_view::const_iterator;

// Shows the handler how far the parser has read, which SAX events do not say.
struct TrackingIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  reference operator*() const { return *position; }
  TrackingIterator& operator++() {
    *last_read = position++;
    return *this;
  }
  bool operator==(const TrackingIterator&) const = default;

  Position position;
  Position* last_read;
};

class Outliner final : public nlohmann::json::json_sax_t {
 public:
  Outliner(std::string_view text, std::string_view file)
      : text_(text), file_(file), last_read_(text.begin()), counted_(text.begin()) {}

  absl::StatusOr<std::vector<std::string>> Run() {
    nlohmann::json::sax_parse(TrackingIterator{text_.begin(), &last_read_},
                              TrackingIterator{text_.end(), &last_read_}, this);
    if (!status_.ok()) return status_;
    return std::move(node_locations_);
  }

  bool null() override { return Scalar(); }
  bool boolean(bool) override { return Scalar(); }
  bool binary(binary_t&) override { return Scalar(); }
  bool number_integer(number_integer_t number) override {
    return Scalar() && (number > -(int64_t{1} << 53) || RefuseInteger(absl::StrCat(number)));
  }
  bool number_unsigned(number_unsigned_t number) override {
    return Scalar() && (number < (uint64_t{1} << 53) || RefuseInteger(absl::StrCat(number)));
  }
  // Integers past 64 bits arrive here too.
  bool number_float(number_float_t, const string_t& digits) override {
    const bool is_integer = digits.find_first_not_of("-0123456789") == string_t::npos;
    return Scalar() && (!is_integer || RefuseInteger(digits));
  }
  bool string(string_t& value) override {
    if (InNodes(3) && open_[2].key == "name") node_name_ = value;
    return Scalar();
  }

  bool start_object(size_t) override {
    if (InNodes(2)) {
      node_locations_.push_back(Location());
      node_name_.clear();
    }
    return Open();
  }
  bool key(string_t& key) override {
    open_.back().key = key;
    return open_.back().keys.insert(key).second ||
           Refuse(absl::StrCat("the key ", Quote(key), " is given twice"));
  }
  bool end_object() override {
    if (InNodes(3) && !status_.ok() && !node_name_.empty()) {
      status_ = MakeError(status_.code(), ErrorReason(status_),
                          absl::StrCat(status_.message(), " (node ", Quote(node_name_), ")"),
                          {{"node", node_name_}, {"location", ErrorField(status_, "location")}});
      return false;
    }
    open_.pop_back();
    return status_.ok() || open_.size() > 2;
  }
  bool start_array(size_t) override { return Scalar() && Open(); }
  bool end_array() override {
    open_.pop_back();
    return true;
  }

  bool parse_error(size_t position, const std::string&,
                   const nlohmann::json::exception& error) override {
    if (position > text_.size()) return Refuse("the JSON ends too soon; is the file truncated?");
    // The library's message starts with its own error number and position.
    std::string_view message = error.what();
    const size_t dash = message.find(" - ");
    message.remove_prefix(dash != std::string_view::npos ? dash + 3 : message.find("] ") + 2);
    return Refuse(absl::StrCat("invalid JSON: ", Abbreviate(message, 200), Advice()));
  }

 private:
  struct Container {
    std::string key;  // The latest, in an object.
    std::set<std::string> keys;
  };

  // For what Python writes, and what JavaScript allows.
  std::string_view Advice() const {
    const char last = *last_read_;
    if (last == 'N' || last == 'I')
      return R"(; write "NaN" and "Infinity" in quotes, and None as null)";
    if (last == '/' || last == '#') return "; JSON has no comments";
    if (last == '\'') return "; JSON's strings are in double quotes";
    if (last == ']' || last == '}') return "; is there a comma too many?";
    return "";
  }

  bool InNodes(size_t depth) const { return open_.size() == depth && open_[0].key == "nodes"; }

  bool Scalar() {
    if (open_.empty()) return Refuse(R"(a graph is a JSON object, with "nodes" and "outputs")");
    return !InNodes(2) || Refuse(R"(each entry of "nodes" must be an object)");
  }

  bool Open() {
    open_.emplace_back();
    return open_.size() <= kMaxDepth ||
           Refuse(absl::StrCat("the JSON is nested more than ", kMaxDepth, " deep"));
  }

  // Reads on to the end of the node, whose name may come later.
  bool RefuseInteger(std::string_view digits) {
    Refuse(absl::StrCat("JSON may round the bare integer ", Abbreviate(digits, 40),
                        "; write integers from 2^53 up as strings, and floats with a point"));
    return true;
  }

  bool Refuse(std::string_view message) {
    if (status_.ok()) status_ = AtLocation(InvalidArgument("INVALID_GRAPH", message), Location());
    return false;
  }

  std::string Location() {
    line_ += std::count(counted_, last_read_, '\n');
    counted_ = last_read_;
    return absl::StrCat(file_, ":", line_);
  }

  std::string_view text_;
  std::string_view file_;
  Position last_read_;
  Position counted_;  // `line_` is the line of this character.
  int64_t line_ = 1;
  std::vector<Container> open_;
  std::string node_name_;
  std::vector<std::string> node_locations_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<std::vector<std::string>> OutlineGraph(std::string_view text,
                                                      std::string_view file) {
  return Outliner(text, file).Run();
}

}  // namespace gpuyard::internal
