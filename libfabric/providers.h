// What Weft asks of a provider, and what it has to know beyond the answer.
//
// fi_info does not say whether a provider guards memory, or what a completion
// is worth. Those facts are from the providers' sources, in 1.17 and 2.6.

#ifndef WEFT_LIBFABRIC_PROVIDERS_H_
#define WEFT_LIBFABRIC_PROVIDERS_H_

#include <rdma/fabric.h>

#include <cstdint>
#include <span>
#include <string_view>

#include "weft/libfabric/library.h"

namespace weft::libfabric {

// The defaults assume the least, and serve for a provider that is not listed.
struct Provider {
  std::string_view name;
  bool rdma = false;
  // Whether its NIC checks each access, stops at once when a key is closed, and
  // tells the initiator of a refusal. Only then is there a native path.
  bool guards_memory = false;
  // That refusal's fi_cq_err_entry::prov_errno.
  int refusal = 0;
  // Only a domain that holds the user's memory is shared among workers.
  fi_threading threading = FI_THREAD_DOMAIN;
  // How many local pieces a transfer may have, if it declares as many.
  size_t max_pieces = 4;
  uint64_t registration_flags = 0;
  // Whether it takes the NIC's acknowledgement for FI_DELIVERY_COMPLETE.
  bool acknowledges_early = false;
  // The least level of completion after which bytes need no more of the
  // sender's progress.
  uint64_t sent = FI_TRANSMIT_COMPLETE;
  // The largest message that leaves without an answer from the peer's CPU.
  uint32_t eager_size = 4 << 10;
  // Whether such a message is with the NIC as soon as it is taken.
  bool sends_at_once = false;
  // Whether the peer can lose a message that is done, if this side closes
  // before that has been read.
  bool needs_receipts = true;
  // What a link locks in the provider.
  uint64_t locked_memory = 0;
  bool can_sleep = true;  // Whether fi_trywait works, if it has a descriptor.
  bool forgets_callers = false;  // See callers.h.
};

// Those that are tried when none is named, in order.
std::span<const std::string_view> DefaultProviders();
// The result may refer to `name`.
Provider ProviderNamed(std::string_view name, const Library& library);

// Asks for reliable datagrams from `provider`, and offers every mode that the
// backend can work in.
Info Hints(const Library& library, const Provider& provider,
           bool device_memory);

// Whether an entry is from `provider` itself, or has only RxM on top.
bool IsFrom(const fi_info& info, const Provider& provider);
// What to open a domain of that entry with, and its endpoints.
Info Adjust(const Library& library, const fi_info& info);
// Provider::eager_size, which RxM lowers.
uint32_t EagerSize(const fi_info& info, const Provider& provider);

}  // namespace weft::libfabric

#endif  // WEFT_LIBFABRIC_PROVIDERS_H_
