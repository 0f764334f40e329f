#include "server/serving/text_format.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "common/status_macros.h"
#include "common/text.h"

namespace gpuyard::server {
namespace {

using google::protobuf::io::Tokenizer;

constexpr int kMaxTextNesting = 32;
// Each item of a list has a copy of its field's name.
constexpr size_t kMaxFieldNameBytes = 128;

class TextParser final : public google::protobuf::io::ErrorCollector {
 public:
  explicit TextParser(std::string_view text)
      : stream_(text.data(), static_cast<int>(text.size())), tokens_(&stream_, this) {
    tokens_.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
    tokens_.set_allow_f_after_float(true);
    tokens_.Next();
  }

  absl::StatusOr<std::vector<TextField>> Parse() {
    std::vector<TextField> fields;
    absl::Status status;
    while (status.ok() && !Is(Tokenizer::TYPE_END)) status = ReadField(fields, 0);
    RETURN_IF_ERROR(bad_token_);
    RETURN_IF_ERROR(status);
    return fields;
  }

  void RecordError(int line, int /*column*/, std::string_view message) override {
    bad_token_.Update(absl::InvalidArgumentError(absl::StrCat("line ", line + 1, ": ", message)));
  }

 private:
  bool Is(Tokenizer::TokenType type) const { return tokens_.current().type == type; }

  bool Take(std::string_view symbol) {
    if (tokens_.current().text != symbol) return false;
    tokens_.Next();
    return true;
  }

  absl::Status Expected(std::string_view what) const {
    const Tokenizer::Token& token = tokens_.current();
    return absl::InvalidArgumentError(
        absl::StrCat("line ", token.line + 1, ": expected ", what, ", but found ",
                     Is(Tokenizer::TYPE_END) ? "the end of the file" : Quote(token.text)));
  }

  absl::Status ReadField(std::vector<TextField>& fields, int depth) {
    if (!Is(Tokenizer::TYPE_IDENTIFIER) || tokens_.current().text.size() > kMaxFieldNameBytes) {
      return Expected("the name of a setting");
    }
    const TextField named{tokens_.current().text, tokens_.current().line + 1};
    tokens_.Next();
    const bool has_colon = Take(":");
    if (!Take("[")) {
      RETURN_IF_ERROR(ReadValue(fields.emplace_back(named), has_colon, depth));
    } else if (!Take("]")) {
      do {
        RETURN_IF_ERROR(ReadValue(fields.emplace_back(named), has_colon, depth));
      } while (Take(","));
      if (!Take("]")) return Expected(R"("," or "]")");
    }
    if (!Take(",")) Take(";");
    return absl::OkStatus();
  }

  absl::Status ReadValue(TextField& field, bool has_colon, int depth) {
    const std::string_view closer = Take("{") ? "}" : Take("<") ? ">" : "";
    if (closer.empty()) return has_colon ? ReadScalar(field.value) : Expected(R"(":" or "{")");
    if (depth == kMaxTextNesting) return Expected("fewer levels of braces");
    field.is_message = true;
    while (!Take(closer)) RETURN_IF_ERROR(ReadField(field.fields, depth + 1));
    return absl::OkStatus();
  }

  absl::Status ReadScalar(std::string& value) {
    if (Is(Tokenizer::TYPE_STRING)) {
      for (; Is(Tokenizer::TYPE_STRING); tokens_.Next()) {
        // Decoding a string that the tokenizer has refused is a fault.
        RETURN_IF_ERROR(bad_token_);
        Tokenizer::ParseStringAppend(tokens_.current().text, &value);
      }
      return absl::OkStatus();
    }
    if (Take("-")) value = "-";
    if (Is(Tokenizer::TYPE_SYMBOL) || Is(Tokenizer::TYPE_END) || Is(Tokenizer::TYPE_STRING)) {
      return Expected("a value");
    }
    value += tokens_.current().text;
    tokens_.Next();
    return absl::OkStatus();
  }

  absl::Status bad_token_;
  google::protobuf::io::ArrayInputStream stream_;
  Tokenizer tokens_;
};

}  // namespace

absl::StatusOr<std::vector<TextField>> ParseTextFormat(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return absl::InvalidArgumentError("it is saved as UTF-16; save it as UTF-8");
  }
  // A comment ends only at a line feed.
  const std::string lines =
      absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"), {{"\r\n", "\n"}, {"\r", "\n"}});
  return TextParser(lines).Parse();
}

}  // namespace gpuyard::server
