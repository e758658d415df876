// A libfabric whose "efa" provider is the real verbs one, held to the rules in
// fi_efa(7) and in that provider's source. A broken rule aborts the process.
//
//  - Transfers start late and out of order, and only while the queue is read.
//    Completions come late and out of order too. Only sends keep their order.
//  - A few operations fill the queue. Contexts are the provider's to write on.
//  - Each buffer needs a descriptor with the right to it. Addresses are opaque.
//  - There is no descriptor to sleep on, and no endpoint without
//    a queue for errors.
//  - Device memory is that of the stand-in for CUDA.
//
// With WEFT_TEST_EFA=emulated it says that the device cannot write. Asked for
// "cxi", it also binds each registration to an endpoint.
//
// Each object stands before the real one. A call that it leaves out crashes.

#ifndef WEFT_TESTING_EFA_WRAPPER_H_
#define WEFT_TESTING_EFA_WRAPPER_H_

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <cstddef>
#include <cstdint>

namespace weft::testing::efa {

void Require(bool holds, const char* rule);

// The wrapper behind what a caller holds, which is its first member.
template <class Wrapper>
Wrapper& Behind(void* face) {
  return *static_cast<Wrapper*>(face);
}

struct Memory {
  fid_mr face;
  fid_mr* real;
  std::byte* start;
  size_t size;
  uint64_t access;
  std::byte* alias;  // Where the CPU and Soft-RoCE see it.
  bool bound;
  bool enabled;
};

// A key's upper half is how many pages lie between the two.
inline constexpr int64_t kPage = 4096;

int OpenCompletions(fid_domain* real, fi_cq_attr* attributes, fid_cq** made);
int OpenEndpoint(fid_domain* real, fi_info* info, bool cxi, fid_ep** made);

}  // namespace weft::testing::efa

#endif  // WEFT_TESTING_EFA_WRAPPER_H_
