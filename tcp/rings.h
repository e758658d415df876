// A worker's rings, as links.
//
// A ring costs one cached load to poll. One that has gone quiet is put to
// sleep, for its peer to wake, so that progress costs in proportion to the busy
// ones.

#ifndef WEFT_TCP_RINGS_H_
#define WEFT_TCP_RINGS_H_

#include <memory>

#include "weft/transport/internal/host/sharing.h"

namespace weft::tcp {

std::unique_ptr<internal::Rings> CreateRings();

}  // namespace weft::tcp

#endif  // WEFT_TCP_RINGS_H_
