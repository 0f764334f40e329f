// Reads JSON text in one pass, and builds no tree. A tensor may have millions of numbers, and
// Triton's clients write NaN and Infinity among them, which JSON libraries refuse.
//
//   JsonReader json(text);
//   json.ReadObject([&](std::string_view key) { key == "id" ? Use(json.ReadString()) : json.Skip();
//   }); RETURN_IF_ERROR(json.Finish());
//
// After the first mistake every call returns at once, and Finish gives that mistake.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <string>
#include <string_view>

namespace gpuyard::server {

class JsonReader {
 public:
  explicit JsonReader(std::string_view text);

  // The first character of the next value, or 0 at the end or after a mistake.
  char Peek() {
    while (at_ < text_.size() && IsSpace(text_[at_])) ++at_;
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  // Each callback must read or skip one value.
  void ReadObject(absl::FunctionRef<void(std::string_view key)> read_value);
  void ReadArray(absl::FunctionRef<void()> read_element);
  std::string ReadString();
  bool ReadBool();
  // The number as it is written, which may also be NaN, Infinity or -Infinity.
  std::string_view ReadNumber();
  void Skip();

  // For reading a value later than it comes.
  size_t position() const { return at_; }
  void Seek(size_t position) { at_ = ok() ? position : at_; }

  // Records a mistake, unless there is one already. The first form adds where it is.
  void Fail(std::string_view problem);
  void Fail(const absl::Status& status);
  bool ok() const { return status_.ok(); }
  // Also checks that nothing follows.
  absl::Status Finish();

 private:
  static bool IsSpace(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

  bool Take(char expected);
  bool TakeWord(std::string_view word);
  bool TakeDigits();
  void ReadList(char open, char close, absl::FunctionRef<void()> read_item);

  const std::string_view text_;
  size_t at_ = 0;
  int depth_ = 0;
  absl::Status status_;
};

}  // namespace gpuyard::server
