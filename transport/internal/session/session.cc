#include "weft/transport/internal/session/session.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/text.h"

namespace weft::internal {

Session::Session(EventLoop& loop, std::string peer)
    : loop_(&loop), context_(loop.context().get()) {
  description_.backend = context_->backend;
  description_.peer = std::move(peer);
}

void Session::Fail(const absl::Status& cause) {
  if (failed()) return;
  failure_ = Annotate(Name(), cause);
  if (status_.ok()) status_ = failure_;
  Activate();
}

void Session::Reject(const absl::Status& cause) {
  if (failed()) return;
  rejection_ = cause;
  Fail(cause);
}

void Session::Violation(std::string_view what) {
  Reject(absl::UnavailableError(absl::StrFormat("protocol error: %s", what)));
}

std::string Session::Name() const { return "peer " + description_.peer; }

absl::Status Session::Error(const char* operation, const absl::Status& error) {
  ++counters_.errors;
  return Annotate(operation, error);
}

absl::Status Session::Refusal(const char* operation,
                              const absl::Status& cause) {
  return Error(operation, Annotate(Name(), cause));
}

std::string SessionOp::Describe() const {
  return absl::StrFormat("%s: %s", name(), session_.Name());
}

void MultipartOp::Withdraw() {
  if (lent_ > 0 || half_sent()) {
    return session_.Abort(absl::StrFormat(
        "a %s was cancelled or timed out while %s", name(),
        lent_ > 0 ? "the fabric held its buffer" : "it was half sent"));
  }
  if (!linked()) return;
  LeaveQueue();
  session_.Activate();  // The next in the queue may be able to go.
}

}  // namespace weft::internal
