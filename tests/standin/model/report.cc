#include "model/report.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace standin {

std::string Format(const char* format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  return text;
}

void ReportViolation(const std::string& where, const std::string& what) {
  std::fputs(("stand-in violation: " + where + ": " + what + "\n").c_str(), stderr);
}

void Die(const std::string& why) {
  ReportViolation("set-up", why);
  std::abort();
}

}  // namespace standin
