#include "server/app/config_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <sstream>
#include <toml.hpp>

#include "common/input_file.h"
#include "common/status_macros.h"
#include "common/text.h"
#include "gpuyard/errors.h"

namespace gpuyard::server {
namespace {

using SettingsCheck = absl::FunctionRef<void(const Settings&)>;

// Hands CLI11 settings that have already been read.
class GivenSettings final : public CLI::ConfigBase {
 public:
  explicit GivenSettings(Settings settings) : settings_(std::move(settings)) {}
  Settings from_config(std::istream& /*nothing*/) const override { return settings_; }

 private:
  Settings settings_;
};

absl::StatusOr<std::string> ReadConfigText(const std::string& path) {
  constexpr size_t kMaxBytes = 1 << 20;
  ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  std::string text(kMaxBytes + 1, '\0');
  ASSIGN_OR_RETURN(const size_t size, file.Read(std::as_writable_bytes(std::span(text))));
  if (size > kMaxBytes) return absl::InvalidArgumentError("a config file may have at most 1 MiB");
  return std::string(absl::StripPrefix(std::string_view(text).substr(0, size), "\xef\xbb\xbf"));
}

absl::Status MistakeAt(const toml::source_location& place, std::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat("line ", place.first_line_number(), ": ", cause));
}

absl::Status NotToml(const toml::error_info& error) {
  // A title starts with the name of the library's function.
  std::string_view cause = error.title();
  if (cause.starts_with("toml::")) cause.remove_prefix(cause.find(' ') + 1);
  if (error.locations().empty()) return absl::InvalidArgumentError(cause);
  // Of a key that is given twice, the second is the mistake.
  const toml::source_location place = std::ranges::max(error.locations(), {}, [](const auto& it) {
                                        return it.first.first_line_number();
                                      }).first;
  const std::string line = place.lines().empty() ? "" : place.first_line();
  return MistakeAt(
      place, absl::StrCat("\"", absl::CHexEscape(Abbreviate(line, 80)), "\" is not TOML (", cause,
                          R"(); write name = 2, name = true or name = "text", )",
                          "in UTF-8 and with LF or CR LF at the end"));
}

// The value as the flag's words on a command line.
void AddWords(const toml::value& value, std::vector<std::string>& words) {
  if (value.is_array()) {
    for (const toml::value& entry : value.as_array()) AddWords(entry, words);
  } else if (value.is_string()) {
    words.push_back(value.as_string());
  } else {
    words.push_back(value.is_integer() ? absl::StrCat(value.as_integer()) : toml::format(value));
  }
}

absl::StatusOr<Settings> ReadToml(const std::string& text, SettingsCheck check) {
  const auto parsed = toml::try_parse_str(text);
  if (parsed.is_err()) return NotToml(parsed.as_err().front());
  std::multimap<size_t, const toml::table::value_type*> by_line;
  for (const auto& entry : parsed.as_ok().as_table()) {
    by_line.emplace(entry.second.location().first_line_number(), &entry);
  }
  Settings settings;
  std::map<std::string, std::pair<size_t, std::string>> first_spellings;
  for (const auto& [line, entry] : by_line) {
    const auto& [name, value] = *entry;
    if (value.is_table() || value.is_array_of_tables()) {
      return MistakeAt(value.location(),
                       absl::StrCat(Quote(name), " is a table, but flags have none"));
    }
    CLI::ConfigItem& setting = settings.emplace_back();
    setting.name = UsualSpelling(name);
    const auto [first, is_new] = first_spellings.try_emplace(setting.name, line, name);
    if (!is_new) {
      return MistakeAt(value.location(), absl::StrCat(Quote(name), " sets the same flag as ",
                                                      Quote(first->second.second), " on line ",
                                                      first->second.first, "; keep one of them"));
    }
    AddWords(value, setting.inputs);
    try {
      check({setting});
    } catch (const CLI::ConfigError&) {
      return MistakeAt(value.location(), absl::StrCat(Quote(name), " sets no flag; see --help"));
    } catch (const CLI::ParseError& error) {
      return MistakeAt(value.location(), error.what());
    }
  }
  return settings;
}

// Files of earlier releases may be in CLI11's looser form, with such lines as `max-lease = 3d`.
std::optional<Settings> ReadLooseForm(const std::string& text, SettingsCheck check) {
  // After a CR alone, a comment would run on and hide the keys that follow.
  if (absl::StrReplaceAll(text + "\n", {{"\r\n", ""}}).find('\r') != std::string::npos) {
    return std::nullopt;
  }
  try {
    std::istringstream stream(text);
    Settings settings = CLI::ConfigTOML().from_config(stream);
    std::map<std::string, std::string> spellings;
    for (CLI::ConfigItem& setting : settings) {
      const std::string name = UsualSpelling(setting.name);
      if (spellings.emplace(name, setting.name).first->second != setting.name) return std::nullopt;
      setting.name = name;
    }
    check(settings);
    return settings;
  } catch (const CLI::ParseError&) {
    return std::nullopt;
  }
}

}  // namespace

std::string UsualSpelling(std::string word) {
  std::ranges::replace(word, '_', '-');
  return absl::AsciiStrToLower(std::move(word));
}

absl::StatusOr<Settings> ReadConfigFile(const std::string& path, SettingsCheck check) {
  const absl::StatusOr<std::string> text = ReadConfigText(path);
  if (!text.ok()) return WithContext(text.status(), path);
  absl::StatusOr<Settings> settings = ReadToml(*text, check);
  if (settings.ok()) return settings;
  const std::string mistake = absl::StrCat(path, ", ", settings.status().message());
  std::optional<Settings> loose = ReadLooseForm(*text, check);
  if (!loose) return absl::InvalidArgumentError(mistake);
  std::fprintf(stderr, "gpuyard-server warning: %s. The file was read all the same.\n",
               mistake.c_str());
  return *std::move(loose);
}

void ApplySettings(const Settings& settings, CLI::App& app) {
  app.config_formatter(std::make_shared<GivenSettings>(settings));
  app.allow_config_extras(CLI::config_extras_mode::error);
  std::istringstream nothing;
  app.parse_from_stream(nothing);
}

}  // namespace gpuyard::server
