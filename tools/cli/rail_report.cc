#include "weft/tools/cli/rail_report.h"

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "weft/tools/cli/json.h"
#include "weft/transport/insight.h"

namespace weft::cli {
namespace {

const char* Name(Rail::State state) {
  constexpr std::array kNames = {"connecting", "up", "down"};
  return kNames[static_cast<size_t>(state)];
}

double Share(const Rail& rail, std::span<const Rail> rails) {
  double total = 0;
  for (const Rail& each : rails) total += static_cast<double>(each.bytes);
  return total == 0 ? 0 : static_cast<double>(rail.bytes) / total;
}

}  // namespace

std::string RailsAsText(std::span<const Rail> rails) {
  if (rails.empty()) return "";
  std::string text =
      absl::StrFormat("\n%-16s %-16s %-10s %14s %7s\n", "rail from", "to",
                      "state", "bytes", "share");
  for (const Rail& rail : rails) {
    absl::StrAppendFormat(&text, "%-16s %-16s %-10s %14d %6.1f%%\n", rail.local,
                          absl::CHexEscape(rail.remote), Name(rail.state),
                          rail.bytes, 100 * Share(rail, rails));
  }
  return text;
}

Json RailsAsJson(std::span<const Rail> rails) {
  std::vector<Json> elements;
  for (const Rail& rail : rails) {
    elements.push_back(Json::Object({{"local", rail.local},
                                     {"remote", rail.remote},
                                     {"state", Name(rail.state)},
                                     {"bytes", rail.bytes},
                                     {"share", Share(rail, rails)}}));
  }
  return Json::Array(elements);
}

}  // namespace weft::cli
