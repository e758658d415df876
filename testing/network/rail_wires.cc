#include "weft/testing/network/rail_wires.h"

#include <cstddef>
#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "weft/testing/harness.h"
#include "weft/testing/network/other_host.h"

namespace weft::testing {

void PlugRail(size_t rail, bool in) {
  std::ofstream cables("/dev/ttyS1");
  cables << "set_link cable" << rail << (in ? " on" : " off") << std::endl;
  if (!cables) Fail("This guest has no cables");
}

void ShapeRail(size_t rail, const std::string& netem) {
  Shell(absl::StrCat(
      "tc qdisc replace dev roce", rail, " root ",
      netem.empty() ? "pfifo limit 10000" : "netem limit 10000 " + netem));
}

}  // namespace weft::testing
