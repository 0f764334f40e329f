#include "client/cpp/graph_reader.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <iterator>
#include <nlohmann/json.hpp>
#include <set>

#include "client/cpp/access.h"
#include "client/cpp/graph_state.h"
#include "client/cpp/json_comments.h"
#include "client/cpp/json_scalars.h"
#include "client/cpp/node_state.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::internal {
namespace {

namespace pb = google::protobuf;

// Room for a constant of the highest rank, and well within what protobuf parses.
constexpr size_t kMaxDepth = 32;

// The text, and how far the parser has read it, which SAX events do not say.
struct JsonText {
  absl::FunctionRef<std::string_view()> next_piece;
  std::string_view piece = {};
  bool ended = false;
  char last = ' ';
  int64_t line = 1;  // That of `last`.
};

// An input iterator. One with no text is the end.
struct JsonCursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  reference operator*() const { return text->piece.front(); }
  JsonCursor& operator++() {
    if (std::exchange(text->last, **this) == '\n') ++text->line;
    text->piece.remove_prefix(1);
    return *this;
  }
  bool operator==(const JsonCursor& /*end*/) const {
    if (text->piece.empty() && !text->ended) text->piece = text->next_piece();
    return text->ended = text->piece.empty();
  }

  JsonText* text = nullptr;
};

class GraphReader final : public nlohmann::json::json_sax_t {
 public:
  GraphReader(JsonText text, GraphState& graph) : text_(text), graph_(graph) {}

  absl::Status Run() {
    nlohmann::json::sax_parse(JsonCursor{&text_}, JsonCursor{}, this);
    // The parser takes a zero byte for the end.
    if (!text_.ended) Refuse("invalid JSON: a zero byte follows the graph");
    return status_;
  }

  bool null() override {
    return Scalar([](pb::Value& it) { it.set_null_value(pb::NULL_VALUE); });
  }
  bool boolean(bool truth) override {
    return Scalar([&](pb::Value& it) { it.set_bool_value(truth); });
  }
  bool string(string_t& text) override {
    return Scalar([&](pb::Value& it) { it.set_string_value(std::move(text)); });
  }
  bool binary(binary_t& /*never in JSON*/) override { return false; }
  // Only a number with a minus sign arrives here, so a zero is "-0".
  bool number_integer(number_integer_t number) override {
    if (number <= -(int64_t{1} << 53)) RefuseInteger(absl::StrCat(number));
    return Number(number == 0 ? -0.0 : static_cast<double>(number));
  }
  bool number_unsigned(number_unsigned_t number) override {
    if (number >= uint64_t{1} << 53) RefuseInteger(absl::StrCat(number));
    return Number(static_cast<double>(number));
  }
  // Integers past 64 bits arrive here too.
  bool number_float(number_float_t number, const string_t& digits) override {
    if (digits.find_first_not_of("-0123456789") == string_t::npos) RefuseInteger(digits);
    return Number(number);
  }

  bool start_object(size_t /*size*/) override {
    started_ = true;
    if (open_.empty()) return Open({.message = &graph_.message});
    if (pb::Value* value = NextFreeValue()) return Open({.object = value->mutable_struct_value()});
    const Container& top = open_.back();
    if (top.field->message_type() == nullptr || top.field->is_repeated() != top.is_list) {
      return RefuseKind();
    }
    const pb::Reflection& fields = *top.message->GetReflection();
    pb::Message* message = top.is_list ? fields.AddMessage(top.message, top.field)
                                       : fields.MutableMessage(top.message, top.field);
    if (top.is_list) node_location_ = Location();
    auto* object = pb::DynamicCastMessage<pb::Struct>(message);
    return Open(object != nullptr ? Container{.object = object} : Container{.message = message});
  }

  bool key(string_t& key) override {
    Container& top = open_.back();
    top.key = key;
    if (top.message != nullptr) {
      const pb::Descriptor& type = *top.message->GetDescriptor();
      top.field = type.FindFieldByName(key);
      if (top.field == nullptr) top.field = type.FindFieldByCamelcaseName(key);
      if (top.field == nullptr) {
        top.key = Abbreviate(key, 100);
        return RefuseValue(absl::StrCat("there is no such key; a ",
                                        absl::AsciiStrToLower(type.name()), " has ", KeysOf(type)));
      }
    }
    return top.keys.emplace(top.field != nullptr ? top.field->name() : key).second ||
           Refuse(absl::StrCat("the key ", Quote(key), " is given twice"));
  }

  bool end_object() override {
    const auto* node = pb::DynamicCastMessage<v1::Node>(open_.back().message);
    Close();
    if (node == nullptr) return true;
    graph_.locations[node->name()] = std::move(node_location_);
    if (!status_.ok() && !node->name().empty()) {
      status_ =
          InvalidArgument(ErrorReason(status_),
                          absl::StrCat(status_.message(), " (node ", Quote(node->name()), ")"),
                          {{"node", node->name()}, {"location", ErrorField(status_, "location")}});
    }
    return status_.ok();
  }

  bool start_array(size_t /*size*/) override {
    if (open_.empty()) return RefuseKind();
    if (pb::Value* value = NextFreeValue()) {
      return Open({.list = value->mutable_list_value(), .is_list = true});
    }
    const Container& top = open_.back();
    // As in protobuf's parser, a list within a list of scalars adds to it.
    if (!top.field->is_repeated() || (top.is_list && top.field->message_type() != nullptr)) {
      return RefuseKind();
    }
    return Open({.message = top.message, .field = top.field, .is_list = true});
  }

  bool end_array() override {
    Close();
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    if (!started_ && !absl::ascii_isgraph(text_.last)) {
      status_ = WithContext(
          InvalidArgument(
              "INVALID_GRAPH",
              text_.ended ? "it is empty" : "a graph file is JSON in UTF-8, not UTF-16 or binary"),
          graph_.file);
    }
    if (text_.ended) return Refuse("the JSON ends too soon; is the file truncated?");
    // The library's message starts with its own error number and position.
    std::string_view message = error.what();
    const size_t dash = message.find(" - ");
    message.remove_prefix(dash != std::string_view::npos ? dash + 3 : message.find("] ") + 2);
    return Refuse(absl::StrCat("invalid JSON: ", Abbreviate(message, 200), Advice()));
  }

 private:
  // An object or a list that has not ended. One of its first three members is set.
  struct Container {
    pb::Message* message = nullptr;
    pb::Struct* object = nullptr;  // These two are attributes, whose form is free.
    pb::ListValue* list = nullptr;
    const pb::FieldDescriptor* field = nullptr;  // The one of `message` that is being read.
    bool is_list = false;
    int64_t index = 0;
    std::string key = {};
    std::set<std::string> keys = {};
  };

  static std::string KeysOf(const pb::Descriptor& type) {
    std::string keys;
    for (int i = 0; i < type.field_count(); ++i) {
      absl::StrAppend(&keys, i == 0 ? "" : ", ", type.field(i)->name());
    }
    return keys;
  }

  // For what Python writes, and what JavaScript allows.
  std::string_view Advice() const {
    const char last = text_.last;
    if (last == 'N' || last == 'I')
      return R"(; write "NaN" and "Infinity" in quotes, and None as null)";
    if (last == '\'') return "; JSON's strings are in double quotes";
    if (last == ']' || last == '}') return "; is there a comma too many?";
    if (last == '\0') return "; save the file as UTF-8";
    return "";
  }

  // Null outside a node's attributes.
  pb::Value* NextFreeValue() {
    const Container& top = open_.back();
    if (top.list != nullptr) return top.list->add_values();
    return top.object != nullptr ? &(*top.object->mutable_fields())[top.key] : nullptr;
  }

  bool Number(double number) {
    return Scalar([&](pb::Value& it) { it.set_number_value(number); });
  }

  bool Scalar(absl::FunctionRef<void(pb::Value&)> write) {
    if (open_.empty()) return RefuseKind();
    Container& top = open_.back();
    if (pb::Value* free_value = NextFreeValue()) {
      write(*free_value);
    } else {
      pb::Value value;
      write(value);
      if (value.has_null_value() && !top.is_list) return true;
      const pb::OneofDescriptor* choice = top.field->real_containing_oneof();
      if (choice != nullptr && top.message->GetReflection()->HasOneof(*top.message, choice)) {
        return RefuseValue(absl::StrCat("another key has already given the ", choice->name()));
      }
      if (!SetScalar(*top.message, *top.field, value)) return RefuseKind();
    }
    ++top.index;
    return true;
  }

  bool Open(Container container) {
    open_.push_back(std::move(container));
    return open_.size() <= kMaxDepth ||
           Refuse(absl::StrCat("the JSON is nested more than ", kMaxDepth, " deep"));
  }

  void Close() {
    open_.pop_back();
    if (!open_.empty()) ++open_.back().index;
  }

  // The reading goes on to the end of the node, whose name may come later.
  void RefuseInteger(std::string_view digits) {
    Refuse(absl::StrCat("JSON may round the bare integer ", Abbreviate(digits, 40),
                        "; write integers from 2^53 up as strings, and floats with a point"));
  }

  bool RefuseKind() {
    if (open_.empty()) return Refuse(R"(a graph is a JSON object, with "nodes" and "outputs")");
    const Container& top = open_.back();
    const bool wants_list = top.field->is_repeated() && !top.is_list;
    return RefuseValue(absl::StrCat(wants_list ? "it must be a list, and each entry" : "it",
                                    " must be ", KindText(*top.field)));
  }

  bool RefuseValue(std::string_view cause) {
    std::string path;
    for (const Container& it : open_) {
      it.is_list ? absl::StrAppend(&path, "[", it.index, "]")
                 : absl::StrAppend(&path, path.empty() ? "" : ".", it.key);
    }
    return Refuse(absl::StrCat("in ", path, ": ", cause));
  }

  // The first mistake is the one that is told.
  bool Refuse(std::string_view message) {
    if (status_.ok()) status_ = AtLocation(InvalidArgument("INVALID_GRAPH", message), Location());
    return false;
  }

  std::string Location() const { return absl::StrCat(graph_.file, ":", text_.line); }

  JsonText text_;
  GraphState& graph_;
  bool started_ = false;
  std::vector<Container> open_;
  std::string node_location_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Graph> ReadGraphJson(absl::FunctionRef<std::string_view()> next_piece,
                                    const std::string& file) {
  auto graph = std::make_shared<GraphState>();
  graph->file = file;
  JsonCommentFilter comments;
  const auto next_without_comments = [&] { return comments.Pass(next_piece()); };
  RETURN_IF_ERROR(GraphReader({next_without_comments}, *graph).Run());
  graph->output_names.assign(graph->message.outputs().begin(), graph->message.outputs().end());
  return Access::Wrap<Graph>(std::move(graph));
}

}  // namespace gpuyard::internal
