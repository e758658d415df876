#include "weft/transport/backend.h"

#include <sys/resource.h>

#include <cerrno>
#include <cstddef>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/transport/internal/base/mutex.h"

namespace weft::backend {
namespace {

struct Registry {
  internal::Mutex mutex;
  std::vector<Backend> backends ABSL_GUARDED_BY(mutex);
};

Registry& GetRegistry() {
  static auto* const registry = new Registry;  // Never destroyed.
  return *registry;
}

absl::Status OnlyByInvitation() {
  return absl::UnimplementedError("this backend neither listens nor dials");
}

}  // namespace

// NOLINTBEGIN(performance-unnecessary-value-param): overriders keep them.
absl::StatusOr<std::unique_ptr<Acceptor>> Engine::Listen(
    const SocketAddress& /*address*/, CallHandler /*on_call*/) {
  return OnlyByInvitation();
}

absl::StatusOr<std::unique_ptr<Link>> Engine::Connect(
    const SocketAddress& /*address*/, LinkEvents& /*events*/) {
  return OnlyByInvitation();
}

absl::StatusOr<std::unique_ptr<Link>> Engine::Accept(
    std::unique_ptr<Call> /*call*/, LinkEvents& /*events*/) {
  return OnlyByInvitation();
}
// NOLINTEND(performance-unnecessary-value-param)

absl::StatusOr<std::unique_ptr<Invitation>> Engine::InviteBeside(
    const Meeting& meeting) {
  if (meeting.port) return InviteOn(*meeting.port);
  auto invitation = Invite(meeting.local);
  // The socket is on no port.
  if (absl::IsUnavailable(invitation.status())) return Invite({});
  return invitation;
}

bool RegisterBackend(const Backend& backend) {
  const internal::MutexLock lock(GetRegistry().mutex);
  GetRegistry().backends.push_back(backend);
  return true;
}

std::vector<Backend> RegisteredBackends() {
  const internal::MutexLock lock(GetRegistry().mutex);
  return GetRegistry().backends;
}

absl::Status RegistrationError(size_t size, int error_number) {
  const std::string failure =
      absl::StrFormat("cannot register %d bytes: %s", size,
                      std::generic_category().message(error_number));
  if (error_number == EFAULT) {
    return absl::InvalidArgumentError(
        failure +
        "; is the memory mapped, and writable unless it is given to "
        "RegisterReadOnly?");
  }
  if (error_number != ENOMEM && error_number != EPERM) {
    return absl::UnavailableError(failure);
  }
  rlimit limit;
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ||
      limit.rlim_cur == RLIM_INFINITY) {
    return absl::ResourceExhaustedError(failure);
  }
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%s; RLIMIT_MEMLOCK allows %d bytes in all: raise it with `ulimit -l`",
      failure, limit.rlim_cur));
}

}  // namespace weft::backend
