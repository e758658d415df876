// Each rail's share of what an endpoint has moved.

#ifndef WEFT_TOOLS_CLI_RAIL_REPORT_H_
#define WEFT_TOOLS_CLI_RAIL_REPORT_H_

#include <span>
#include <string>

#include "weft/tools/cli/json.h"
#include "weft/transport/insight.h"

namespace weft::cli {

// A table after an empty line, or nothing if there is no rail.
std::string RailsAsText(std::span<const Rail> rails);
Json RailsAsJson(std::span<const Rail> rails);

}  // namespace weft::cli

#endif  // WEFT_TOOLS_CLI_RAIL_REPORT_H_
