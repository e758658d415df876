// What an endpoint reports about itself.

#ifndef WEFT_TRANSPORT_INSIGHT_H_
#define WEFT_TRANSPORT_INSIGHT_H_

#include <cstdint>
#include <string>
#include <vector>

namespace weft {

// A pair of RDMA ports that an endpoint uses, or has used.
struct Rail {
  enum class State { kConnecting, kUp, kDown };

  std::string local;   // "mlx5_0:1"
  std::string remote;  // The peer's name for its port.
  State state = State::kUp;
  uint64_t bytes = 0;  // That this side has sent, put or got on it.
};

// For people and logs. The wording of `device` and `lanes` may change.
struct Description {
  std::string backend;  // "ucx"; "tcp" after a fall-back
  std::string peer;     // "10.0.0.2:4711"
  std::string device;   // "mlx5_0:1", "lo"
  std::string lanes;    // "rc_verbs", "tcp", "shm+tcp"
  bool rdma = false;    // Whether the connection runs on an RDMA device.
  // Why it does not run on the transport's own backend. Empty if it does.
  std::string fallback = {};
  // As they are now. Empty for a connection that runs on no RDMA port.
  std::vector<Rail> rails = {};

  // All of it on one line.
  std::string ToString() const;
};

// Totals since the endpoint connected. Sends and one-sided operations count
// when they are accepted, receives when they end.
struct Counters {
  uint64_t stream_bytes_sent = 0;
  uint64_t stream_bytes_received = 0;
  uint64_t messages_sent = 0;
  uint64_t messages_received = 0;
  uint64_t message_bytes_sent = 0;
  uint64_t message_bytes_received = 0;
  uint64_t puts = 0;  // A batch is one.
  uint64_t gets = 0;
  uint64_t atomics = 0;
  uint64_t put_bytes = 0;
  uint64_t get_bytes = 0;
  // Gets and puts on any path, after merging neighbours and splitting.
  uint64_t transfers = 0;
  // Times that the fabric was given work: a buffer, or a chain of transfers.
  uint64_t doorbells = 0;
  // Bytes sent straight from the caller's memory, with no staging copy.
  uint64_t zero_copy_bytes = 0;
  // Times that sending stopped until the peer read.
  uint64_t credit_stalls = 0;
  // Operations that were refused or failed. That includes `timeouts`.
  uint64_t errors = 0;
  // 1 if the connection fell back to the socket. Description says why.
  uint64_t fallbacks = 0;
  // Sends and one-sided operations that timed out. A receive that does is
  // routine, and is not counted.
  uint64_t timeouts = 0;
  // Grants that took the checked path, though the link has a native one.
  uint64_t grant_fallbacks = 0;
  // Rails that failed while the endpoint went on.
  uint64_t failovers = 0;
};

}  // namespace weft

#endif  // WEFT_TRANSPORT_INSIGHT_H_
