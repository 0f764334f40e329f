// How the stand-in says that something is wrong.
#pragma once

#include <string>

namespace standin {

[[gnu::format(printf, 1, 2)]] std::string Format(const char* format, ...);

// Prints the line that test harnesses look for. It is for mistakes of the program under test,
// never for injected faults or for errors that a correct program can meet.
void ReportViolation(const std::string& where, const std::string& what);

// For a stand-in that is itself set up wrongly.
[[noreturn]] void Die(const std::string& why);

}  // namespace standin
