#include "client/cli/web/parameters.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "common/text.h"
#include "common/time_text.h"
#include "gpuyard/errors.h"

namespace gpuyard::cli {

absl::StatusOr<Parameters> Parameters::Read(const HttpFields& fields, std::string_view known) {
  const std::vector<std::string_view> names = absl::StrSplit(known, ' ', absl::SkipEmpty());
  for (const auto& [name, value] : fields) {
    if (fields.count(name) > 1) {
      return InvalidArgument("INVALID_REQUEST", absl::StrCat(Quote(name), " is given twice"));
    }
    if (name == "token" || std::ranges::count(names, name) > 0) continue;
    return InvalidArgument("INVALID_REQUEST",
                           absl::StrCat("there is no parameter ", Quote(name), "; this call takes ",
                                        names.empty() ? "none" : absl::StrJoin(names, ", ")));
  }
  Parameters parameters;
  parameters.fields_ = fields;
  return parameters;
}

std::string Parameters::Text(const char* name) const {
  const auto found = fields_.find(name);
  return found == fields_.end() ? "" : found->second;
}

absl::StatusOr<std::string> Parameters::Required(const char* name) const {
  if (std::string text = Text(name); !text.empty()) return text;
  return InvalidArgument("INVALID_REQUEST", absl::StrCat("give the parameter ", Quote(name)));
}

bool Parameters::Switch(const char* name) const {
  return fields_.contains(name) && Text(name) != "0" && Text(name) != "false";
}

absl::StatusOr<std::optional<int32_t>> Parameters::Count(const char* name) const {
  const std::string text = Text(name);
  if (text.empty()) return std::nullopt;
  if (int32_t count = 0; absl::SimpleAtoi(text, &count) && count > 0) return count;
  return InvalidArgument("INVALID_REQUEST", absl::StrCat(name, ": ", Quote(text),
                                                         " is not a whole number above zero"));
}

absl::StatusOr<std::optional<Seconds>> Parameters::Time(const char* name) const {
  const std::string text = Text(name);
  if (text.empty()) return std::nullopt;
  const absl::StatusOr<double> seconds = ParseSeconds(text);
  if (seconds.ok()) return Seconds(*seconds);
  return InvalidArgument("INVALID_REQUEST", absl::StrCat(name, ": ", seconds.status().message()));
}

}  // namespace gpuyard::cli
