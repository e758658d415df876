#include "weft/verbs/port_watch.h"

#include <infiniband/verbs.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <mutex>

#include "weft/transport/internal/base/descriptor.h"
#include "weft/transport/internal/base/fork.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/nic.h"

namespace weft::verbs {
namespace {

void CloseInChildren(const ibv_context& context, bool close) {
  internal::CloseInChildren(context.cmd_fd, close);
  internal::CloseInChildren(context.async_fd, close);
}

}  // namespace

void PortWatch::Close::operator()(ibv_context* context) const {
  CloseInChildren(*context, false);
  ibv_close_device(context);
}

bool PortWatch::Start() {
  std::call_once(once_, [this] { complete_ = Open(); });
  return complete_;
}

bool PortWatch::Open() {
  bell_ = internal::Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  bool complete = static_cast<bool>(bell_);
  bool software = false;
  for (const auto& nic : nics_.all()) {
    software = software || nic->limits().software;
    auto& context = contexts_.emplace_back(
        nic->failed() ? nullptr : ibv_open_device(nic->context()->device));
    if (context != nullptr) {
      CloseInChildren(*context, true);
      if (!SetNonBlocking(context->async_fd)) context.reset();
    }
    complete = complete && (context != nullptr || nic->failed());
  }
  if (!software) return complete;
  // See Nic::CheckPresent.
  removals_ = internal::Descriptor(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  return inotify_add_watch(removals_.get(), kDeviceFiles, IN_DELETE) >= 0 &&
         complete;
}

int PortWatch::events_fd(const Nic& nic) const {
  const auto& context = contexts_[nic.index()];
  return context != nullptr ? context->async_fd : -1;
}

void PortWatch::ReadEvents(Nic& nic) const {
  nic.ReadEvents(contexts_[nic.index()].get(), /*log=*/nullptr);
  eventfd_write(bell_.get(), 1);
}

void PortWatch::ReadRemovals() const {
  std::array<char, 1024> names;
  if (read(removals_.get(), names.data(), names.size()) <= 0) return;
  for (const auto& nic : nics_.all()) nic->CheckPresent();
  eventfd_write(bell_.get(), 1);
}

}  // namespace weft::verbs
