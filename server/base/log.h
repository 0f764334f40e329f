// The server's log, on standard error: one line for each event, as text or JSON. Thread-safe.
//
//   LogInfo("lease granted", {{"lease", id}, {"user", owner}, {"gpus", count}});
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <variant>

namespace gpuyard::server {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning };
enum class LogFormat : uint8_t { kText, kJson };

// One whose value is empty text is left out.
struct LogField {
  std::string_view name;
  std::variant<std::string_view, int64_t, double> value;
};
using LogFields = std::initializer_list<LogField>;

// Call it before any thread starts.
void ConfigureLog(LogLevel least, LogFormat format);
bool IsLogged(LogLevel level);

// Any text is safe to pass: it cannot end the line, or reach a terminal as a control sequence.
void Log(LogLevel level, std::string_view message, LogFields fields = {});

inline void LogInfo(std::string_view message, LogFields fields = {}) {
  Log(LogLevel::kInfo, message, fields);
}

inline void LogWarning(std::string_view message, LogFields fields = {}) {
  Log(LogLevel::kWarning, message, fields);
}
// As a warning, so that no log level hides it. `owner` is whose job or lease the target is.
inline void LogAdminAction(std::string_view admin, std::string_view action, std::string_view target,
                           std::string_view owner = {}) {
  LogWarning("admin action",
             {{"admin", admin}, {"action", action}, {"target", target}, {"owner", owner}});
}

}  // namespace gpuyard::server
