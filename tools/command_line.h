// Abseil's flags, with a short --help that exits with status 0, and status 2
// for every mistake in the command line.

#ifndef WEFT_TOOLS_COMMAND_LINE_H_
#define WEFT_TOOLS_COMMAND_LINE_H_

#include <string>
#include <vector>

namespace weft::tools {

// Sets the flags, and returns the other arguments. --help prints `usage` and
// the program's flags. A dash in a flag's name stands for an underscore.
std::vector<std::string> ParseCommandLine(int argc, char** argv,
                                          const std::string& usage);

[[noreturn]] void ExitWithUsage(const std::string& mistake);

}  // namespace weft::tools

#endif  // WEFT_TOOLS_COMMAND_LINE_H_
