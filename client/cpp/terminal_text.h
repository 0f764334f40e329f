// Puts text that came from users, files and servers on a terminal.
#pragma once

#include <chrono>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

namespace gpuyard::internal {

// Writes control characters, and bytes that are not UTF-8, as escapes such as \x1b.
std::string Printable(std::string_view text);
// True if Printable would change nothing.
bool IsPrintable(std::string_view text);

// Such as "45 s" or "3 h". One below zero is "0 s".
std::string SpanText(std::chrono::duration<double> span);

// Aligned columns. One with no text below its heading is left out.
class Table {
 public:
  explicit Table(const std::vector<std::string>& headings) { AddRow(headings); }

  void AddRow(const std::vector<std::string>& cells);
  bool empty() const { return rows_.size() == 1; }
  friend std::ostream& operator<<(std::ostream& out, const Table& table);

 private:
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace gpuyard::internal
