// The devices pose as others, by the attributes that they report, and a test
// watches what the backend asks of them. That shows the backend's decisions,
// and nothing of how those devices behave.

#ifndef WEFT_VERBS_POSING_FIXTURE_H_
#define WEFT_VERBS_POSING_FIXTURE_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "weft/verbs/fabric_fixture.h"

namespace weft::verbs {

inline constexpr uint32_t kBroadcom = 0x14e4;
inline constexpr uint32_t kMellanox = 0x02c9;
inline constexpr uint32_t kSoftIwarp = 0x626d74;

// Set before the fabric is made.
struct Pose {
  uint32_t vendor = 0;  // Or the real one.
  bool iwarp = false;
  bool bare = false;  // With neither atomics nor windows.
  std::map<std::string, ibv_atomic_cap> atomics;  // By device.

  // These may change at any time.
  bool takes_only_first_request = false;
  std::string dead;  // A device that refuses registrations and channels.
};

struct Seen {
  struct Request {
    ibv_wr_opcode opcode;
    bool signalled;
    uint32_t rkey;
    uint32_t lkey = 0;  // 0 if it is inline.
    size_t length = 0;
  };
  struct Registered {
    std::string device;
    size_t length;
    unsigned flags;
    uint32_t key;
    bool signals_blocked;
  };

  // Those that are signalled, but for sends.
  std::vector<ibv_wr_opcode> Signalled() const;

  std::vector<Request> requests;
  std::vector<uint32_t> receive_keys;
  std::vector<Registered> registered;
  std::map<ibv_qp_state, ibv_qp_attr> transitions;  // The last to each state.
  int wr_lookups = 0;
  int opened = 0;  // Devices.
};

extern Pose pose;
extern Seen seen;

class PosingTest : public FabricTest {
 protected:
  PosingTest();
  ~PosingTest() override;
};

}  // namespace weft::verbs

#endif  // WEFT_VERBS_POSING_FIXTURE_H_
