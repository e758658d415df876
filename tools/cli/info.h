// `weft info`: reports the host.

#ifndef WEFT_TOOLS_CLI_INFO_H_
#define WEFT_TOOLS_CLI_INFO_H_

#include <string_view>

#include "weft/tools/cli/host.h"

namespace weft::cli {

inline constexpr std::string_view kVersion = "0.1.0";

void PrintInfo(const Host& host, bool json);

}  // namespace weft::cli

#endif  // WEFT_TOOLS_CLI_INFO_H_
