#include "weft/tools/command_line.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "absl/flags/commandlineflag.h"
#include "absl/flags/reflection.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace weft::tools {
namespace {

[[noreturn]] void ExitWithHelp(const std::string& usage) {
  std::map<std::string, const absl::CommandLineFlag*> sorted;
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (!absl::StrContains(flag->Filename(), "absl/")) {
      sorted.emplace(name, flag);
    }
  }
  absl::PrintF("%s\n\nFlags:\n", usage);
  for (const auto& [name, flag] : sorted) {
    const std::string value = flag->DefaultValue();
    const bool shown = !value.empty() && value != "false";
    absl::PrintF("  --%-12s %s%s\n", absl::StrReplaceAll(name, {{"_", "-"}}),
                 flag->Help(), shown ? " Default: " + value + "." : "");
  }
  std::exit(0);
}

}  // namespace

std::vector<std::string> ParseCommandLine(int argc, char** argv,
                                          const std::string& usage) {
  std::vector<std::string> words;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    if (argument == "--help" || argument == "-h") ExitWithHelp(usage);
    if (!argument.starts_with("--")) {
      words.push_back(argument);
      continue;
    }

    const size_t equals = argument.find('=');
    std::string name = argument.substr(0, equals).substr(2);
    std::replace(name.begin(), name.end(), '-', '_');
    absl::CommandLineFlag* flag = absl::FindCommandLineFlag(name);
    if (flag == nullptr) {
      ExitWithUsage("unknown flag --" + absl::CHexEscape(name));
    }
    std::string value = "true";
    if (equals != std::string::npos) {
      value = argument.substr(equals + 1);
    } else if (!flag->IsOfType<bool>()) {
      if (++i == argc) ExitWithUsage("--" + name + " needs a value");
      value = argv[i];
    }
    if (std::string error; !flag->ParseFrom(value, &error)) {
      ExitWithUsage(absl::Utf8SafeCEscape(error));
    }
  }
  return words;
}

void ExitWithUsage(const std::string& mistake) {
  absl::FPrintF(stderr, "error: %s\nSee --help.\n", mistake);
  std::exit(2);
}

}  // namespace weft::tools
