#include "weft/transport/internal/loop/resolver.h"

#include <pthread.h>

#include <cerrno>
#include <csignal>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/transport/internal/base/text.h"

namespace weft::internal {

struct Resolver::Lookup {
  Resolver* resolver;  // For the worker's thread alone.
  std::shared_ptr<PostQueue> queue;
  std::string name;
};

absl::Status Resolver::Resolve(const std::string& name, Client& client) {
  if (!clients_.contains(name)) {
    auto lookup = std::make_unique<Lookup>(Lookup{this, queue_, name});
    // The thread inherits this mask, so that it takes none of the user's
    // signals.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const int error = pthread_create(&thread, nullptr, &Run, lookup.get());
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (error != 0) {
      errno = error;
      return SystemError("cannot start a thread to look the host up");
    }
    [[maybe_unused]] const Lookup* const threads_own = lookup.release();
    pthread_detach(thread);
  }
  clients_[name].PushBack(&client);
  return absl::OkStatus();
}

void* Resolver::Run(void* lookup) {
  const std::unique_ptr<Lookup> own(static_cast<Lookup*>(lookup));
  own->queue->Post(
      [resolver = own->resolver, name = own->name,
       host = ResolveHost(own->name)] { resolver->Deliver(name, host); });
  return nullptr;
}

void Resolver::Deliver(const std::string& name,
                       const absl::StatusOr<ResolvedHost>& host) {
  const auto entry = clients_.extract(name);
  while (Client* client = entry.mapped().PopFront()) client->OnResolved(host);
}

}  // namespace weft::internal
