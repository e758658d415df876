#include "weft/transport/internal/connection/dialler.h"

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
      port_(destination.port),
      resolving_(destination.addresses.empty()),
      untried_(std::move(destination.addresses)) {
  if (!resolving_) return;
  failure_ = worker.resolver().Resolve(destination.name, *this);
  resolving_ = failure_.ok();
}

void Dialler::OnResolved(const absl::StatusOr<ResolvedHost>& host) {
  observer_.OnActivity();
  resolving_ = false;
  failure_ = host.status();
  if (!host.ok()) return;
  untried_ = host->addresses;
  // Either side's options may rule loopback out.
  if (host->own_name) {
    const auto own = LocalAddresses(worker_.context()->options.interfaces);
    if (own.ok()) untried_.insert(untried_.end(), own->begin(), own->end());
  }
  for (backend::SocketAddress& address : untried_) address.set_port(port_);
}

absl::StatusOr<std::unique_ptr<LinkSlot>> Dialler::Pump() {
  several_ |= untried_.size() > 1;
  for (auto call = calls_.begin(); call != calls_.end();) {
    if (call->slot->connected()) {
      std::unique_ptr<LinkSlot> slot = std::move(call->slot);
      answered_ = call->address;
      calls_.erase(call);
      for (const Call& other : calls_) untried_.push_back(other.address);
      calls_.clear();
      Stop();
      return slot;
    }
    if (call->slot->failure().ok()) {
      ++call;
    } else {
      NoteFailure(call->address, call->slot->failure());
      call = calls_.erase(call);
    }
  }
  Engines& engines = worker_.engines();
  while (!started() && !untried_.empty()) {
    Call call = {
        untried_.front(),
        std::make_unique<LinkSlot>(observer_, engines, engines.front_kind())};
    untried_.erase(untried_.begin());
    const absl::Status status =
        call.slot->Hold(engines.front().Connect(call.address, *call.slot));
    if (status.ok()) {
      calls_.push_back(std::move(call));
      worker_.timers().Start(*this, After(kHeadStart));
    } else {
      NoteFailure(call.address, status);
    }
  }
  if (calls_.empty() && !resolving_) return failure_;
  return nullptr;
}

bool Dialler::TryOthers(const absl::Status& cause) {
  NoteFailure(answered_, cause);
  return !untried_.empty();
}

void Dialler::NoteFailure(const backend::SocketAddress& address,
                          const absl::Status& cause) {
  const absl::Status named =
      several_ ? Annotate(address.ToString(), cause) : cause;
  failure_ =
      failure_.ok()
          ? named
          : absl::Status(
                absl::IsUnavailable(failure_) ? named.code() : failure_.code(),
                absl::StrFormat("%s; %s", failure_.message(), named.message()));
  Stop();
}

}  // namespace weft::internal
