#include "server/api/http/json_reader.h"

#include <absl/strings/str_cat.h>
#include <utf8_validity.h>

#include <nlohmann/json.hpp>

#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

constexpr int kMaxJsonNesting = 64;

}  // namespace

JsonReader::JsonReader(std::string_view text) : text_(text) { TakeWord("\xEF\xBB\xBF"); }

void JsonReader::ReadObject(absl::FunctionRef<void(std::string_view key)> read_value) {
  ReadList('{', '}', [&] {
    const std::string key = ReadString();
    Take(':') ? read_value(key) : Fail("expected ':'");
  });
}

void JsonReader::ReadArray(absl::FunctionRef<void()> read_element) {
  ReadList('[', ']', read_element);
}

void JsonReader::ReadList(char open, char close, absl::FunctionRef<void()> read_item) {
  if (!Take(open)) return Fail(open == '[' ? "expected an array" : "expected an object");
  if (++depth_ > kMaxJsonNesting) {
    return Fail(InvalidArgument("LIMIT_EXCEEDED",
                                absl::StrCat("the JSON is past the limit of ", kMaxJsonNesting,
                                             " nested arrays and objects"),
                                {{"limit", "nesting"}}));
  }
  if (!Take(close)) {
    read_item();
    while (Take(',')) read_item();
    if (!Take(close)) Fail(close == ']' ? "expected ',' or ']'" : "expected ',' or '}'");
  }
  --depth_;
}

std::string JsonReader::ReadString() {
  if (!Take('"')) {
    Fail("expected a string in double quotes");
    return "";
  }
  const size_t start = at_;
  bool plain = true;
  for (; at_ < text_.size() && text_[at_] != '"'; ++at_) {
    plain = plain && text_[at_] != '\\' && static_cast<unsigned char>(text_[at_]) >= ' ';
    if (text_[at_] == '\\') ++at_;
  }
  if (at_++ < text_.size()) {
    const std::string_view content = text_.substr(start, at_ - 1 - start);
    if (plain && utf8_range::IsStructurallyValid(content)) return std::string(content);
    nlohmann::json value = nlohmann::json::parse(text_.substr(start - 1, content.size() + 2),
                                                 nullptr, /*allow_exceptions=*/false);
    if (value.is_string()) return std::move(value.get_ref<std::string&>());
  }
  at_ = start - 1;
  Fail("a string has no end, has a bad escape, or is not UTF-8");
  return "";
}

bool JsonReader::ReadBool() {
  Peek();
  if (TakeWord("true")) return true;
  if (!TakeWord("false")) Fail("expected true or false");
  return false;
}

std::string_view JsonReader::ReadNumber() {
  const auto take = [this](char one, char other) {
    const bool found = at_ < text_.size() && (text_[at_] == one || text_[at_] == other);
    at_ += found;
    return found;
  };
  Peek();
  const size_t start = at_;
  const bool negative = take('-', '-');
  bool valid = false;
  if (take('0', '0') || TakeDigits()) {
    valid = !take('.', '.') || TakeDigits();
    if (valid && take('e', 'E')) {
      take('+', '-');
      valid = TakeDigits();
    }
  } else {
    valid = TakeWord("Infinity") || (!negative && TakeWord("NaN"));
  }
  if (valid) return text_.substr(start, at_ - start);
  at_ = start;
  Fail("expected a number");
  return "0";
}

void JsonReader::Skip() {
  const char first = Peek();
  if (first == '{') return ReadObject([this](std::string_view /*key*/) { Skip(); });
  if (first == '[') return ReadArray([this] { Skip(); });
  if (first == '"') {
    ReadString();
  } else if (first == '-' || first == 'N' || first == 'I' || (first >= '0' && first <= '9')) {
    ReadNumber();
  } else if (!TakeWord("null") && !TakeWord("true") && !TakeWord("false")) {
    Fail("expected a value");
  }
}

void JsonReader::Fail(std::string_view problem) {
  if (!ok()) return;
  Fail(InvalidArgument("INVALID_REQUEST",
                       at_ < text_.size()
                           ? absl::StrCat("at byte ", at_, " of the request's JSON: ", problem)
                           : absl::StrCat("the request's JSON ends too soon: ", problem)));
}

void JsonReader::Fail(const absl::Status& status) {
  status_.Update(status);
  at_ = text_.size();
}

absl::Status JsonReader::Finish() {
  Peek();
  if (at_ < text_.size()) {
    Fail("more follows the end; binary data needs the header Inference-Header-Content-Length");
  }
  return status_;
}

bool JsonReader::Take(char expected) {
  if (Peek() != expected) return false;
  ++at_;
  return true;
}

bool JsonReader::TakeWord(std::string_view word) {
  if (!text_.substr(at_).starts_with(word)) return false;
  at_ += word.size();
  return true;
}

bool JsonReader::TakeDigits() {
  const size_t start = at_;
  while (at_ < text_.size() && text_[at_] >= '0' && text_[at_] <= '9') ++at_;
  return at_ > start;
}

}  // namespace gpuyard::server
