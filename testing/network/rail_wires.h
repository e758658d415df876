// Harms and mends the wires of a guest's rails, which are numbered from 0.

#ifndef WEFT_TESTING_NETWORK_RAIL_WIRES_H_
#define WEFT_TESTING_NETWORK_RAIL_WIRES_H_

#include <cstddef>
#include <string>

namespace weft::testing {

// The port reports it.
void PlugRail(size_t rail, bool in);
// Applies these `tc netem` settings to what the rail sends. Empty: none.
void ShapeRail(size_t rail, const std::string& netem);
// Nothing reports it.
inline void CutRail(size_t rail) { ShapeRail(rail, "loss 100%"); }

}  // namespace weft::testing

#endif  // WEFT_TESTING_NETWORK_RAIL_WIRES_H_
