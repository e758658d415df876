#include "weft/transport/internal/connection/dialler.h"

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/transport/internal/base/clock.h"
#include "weft/transport/internal/base/text.h"
#include "weft/transport/internal/loop/engines.h"

namespace weft::internal {
namespace {

// How long a call has before the next address is tried beside it.
constexpr absl::Duration kHeadStart = absl::Milliseconds(100);

}  // namespace

std::string Destination::ToString() const {
  return name.empty() ? addresses[0].ToString()
                      : absl::StrFormat("%s:%d", name, port);
}

Dialler::Dialler(WorkerState& worker, LinkSlot::Observer& observer,
                 Destination destination)
    : worker_(worker),
      observer_(observer),
      destination_(std::move(destination)) {
  if (resolving()) {
    failure_ = worker.resolver().Resolve(destination_.name, *this);
  }
}

void Dialler::OnResolved(const absl::StatusOr<ResolvedHost>& host) {
  observer_.OnActivity();
  failure_ = host.status();
  if (!host.ok()) return;
  auto& addresses = destination_.addresses;
  addresses = host->addresses;
  // The options may rule loopback out.
  if (host->own_name) {
    const auto own = LocalAddresses(worker_.context()->options.interfaces);
    if (own.ok()) addresses.insert(addresses.end(), own->begin(), own->end());
  }
  for (auto& address : addresses) address.set_port(destination_.port);
}

absl::StatusOr<std::unique_ptr<LinkSlot>> Dialler::Pump() {
  for (size_t i = 0; i < calls_.size(); ++i) {
    if (calls_[i] == nullptr) continue;
    if (calls_[i]->connected()) return std::move(calls_[i]);
    if (!calls_[i]->failure().ok()) NoteFailure(i, calls_[i]->failure());
  }
  Engines& engines = worker_.engines();
  while (!started() && calls_.size() < destination_.addresses.size()) {
    const size_t index = calls_.size();
    LinkSlot& call = *calls_.emplace_back(
        std::make_unique<LinkSlot>(observer_, engines, engines.front_kind()));
    worker_.timers().Start(*this, After(kHeadStart));
    const absl::Status status =
        call.Hold(engines.front().Connect(destination_.addresses[index], call));
    if (!status.ok()) NoteFailure(index, status);
  }
  if (!failure_.ok() && failures_ == destination_.addresses.size()) {
    return failure_;
  }
  return nullptr;
}

void Dialler::NoteFailure(size_t index, const absl::Status& cause) {
  const absl::Status named =
      destination_.addresses.size() == 1
          ? cause
          : Annotate(destination_.addresses[index].ToString(), cause);
  failure_ =
      failures_++ == 0
          ? named
          : absl::Status(
                absl::IsUnavailable(failure_) ? named.code() : failure_.code(),
                absl::StrFormat("%s; %s", failure_.message(), named.message()));
  calls_[index].reset();
  Stop();
}

}  // namespace weft::internal
