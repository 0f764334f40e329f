#include "server/base/log.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <nlohmann/json.hpp>

namespace gpuyard::server {
namespace {

LogLevel least_level = LogLevel::kInfo;
LogFormat log_format = LogFormat::kText;

bool IsEmpty(const LogField& field) {
  const auto* text = std::get_if<std::string_view>(&field.value);
  return text != nullptr && text->empty();
}

std::string FieldText(std::string_view text) {
  const bool is_word = std::ranges::all_of(
      text, [](char it) { return absl::ascii_isgraph(it) && it != '"' && it != '='; });
  return is_word ? std::string(text) : absl::StrCat("\"", absl::CHexEscape(text), "\"");
}

std::string FieldText(int64_t number) { return absl::StrCat(number); }
std::string FieldText(double number) { return absl::StrCat(number); }

std::string TextLine(std::string_view time, std::string_view level, std::string_view message,
                     LogFields fields) {
  std::string line = absl::StrCat(time, " ", level, " ");
  for (const char letter : message) {
    if (absl::ascii_isprint(letter)) {
      line += letter;
    } else {
      absl::StrAppendFormat(&line, "\\x%02x", static_cast<unsigned char>(letter));
    }
  }
  for (const LogField& field : fields) {
    if (IsEmpty(field)) continue;
    absl::StrAppend(&line, " ", field.name, "=",
                    std::visit([](auto value) { return FieldText(value); }, field.value));
  }
  return line;
}

std::string JsonLine(std::string_view time, std::string_view level, std::string_view message,
                     LogFields fields) {
  nlohmann::ordered_json line = {{"time", time}, {"level", level}, {"message", message}};
  for (const LogField& field : fields) {
    if (IsEmpty(field)) continue;
    std::visit([&](auto value) { line[std::string(field.name)] = value; }, field.value);
  }
  return line.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

void ConfigureLog(LogLevel least, LogFormat format) {
  least_level = least;
  log_format = format;
}

bool IsLogged(LogLevel level) { return level >= least_level; }

void Log(LogLevel level, std::string_view message, LogFields fields) {
  if (!IsLogged(level)) return;
  constexpr std::array<std::string_view, 3> kNames = {"debug", "info", "warning"};
  const std::string time =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
  const auto write = log_format == LogFormat::kJson ? JsonLine : TextLine;
  const std::string line = write(time, kNames[static_cast<size_t>(level)], message, fields) + "\n";
  std::fputs(line.c_str(), stderr);
}

}  // namespace gpuyard::server
