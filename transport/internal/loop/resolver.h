// Looks host names up for one worker, without blocking it. Each lookup has a
// thread of its own, which ends with it, and serves all who want that name.

#ifndef WEFT_TRANSPORT_INTERNAL_LOOP_RESOLVER_H_
#define WEFT_TRANSPORT_INTERNAL_LOOP_RESOLVER_H_

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/internal/host/address.h"
#include "weft/transport/internal/loop/post_queue.h"

namespace weft::internal {

class Resolver {
 public:
  // One that is destroyed is not called.
  class Client : public ListNode<Client> {
   public:
    // From the worker's progress.
    virtual void OnResolved(const absl::StatusOr<ResolvedHost>& host) = 0;

   protected:
    ~Client() = default;
  };

  // `queue` is closed before the resolver is destroyed.
  explicit Resolver(std::shared_ptr<PostQueue> queue)
      : queue_(std::move(queue)) {}

  absl::Status Resolve(const std::string& name, Client& client);

 private:
  struct Lookup;
  static void* Run(void* lookup);
  void Deliver(const std::string& name,
               const absl::StatusOr<ResolvedHost>& host);

  const std::shared_ptr<PostQueue> queue_;
  std::map<std::string, List<Client, Client>> clients_;
};

}  // namespace weft::internal

#endif  // WEFT_TRANSPORT_INTERNAL_LOOP_RESOLVER_H_
