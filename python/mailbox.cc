#include "weft/python/mailbox.h"

#include <nanobind/nanobind.h>
#include <sys/eventfd.h>

#include <atomic>
#include <mutex>
#include <utility>
#include <vector>

#include "weft/python/errors.h"
#include "weft/transport/internal/base/text.h"

namespace weft::python {
namespace {

// Never destroyed: a parent's may be locked, and workers may outlive statics.
constinit std::atomic<Courier*> courier = nullptr;

}  // namespace

Mailbox::Mailbox() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!event_) Raise(internal::SystemError("cannot open a descriptor"));
}

void Mailbox::Post(Letter letter) {
  if (!event_) return;
  const std::lock_guard lock(mutex_);
  letters_.push_back(std::move(letter));
  if (empty_.exchange(false)) eventfd_write(event_.get(), 1);
}

nb::list Mailbox::Take() {
  nb::list contents;
  std::vector<Letter> letters;
  if (event_) {
    const std::lock_guard lock(mutex_);
    letters.swap(letters_);
    eventfd_t ignored;
    if (!empty_.exchange(true)) eventfd_read(event_.get(), &ignored);
  }
  for (Letter& letter : letters) letter(contents);
  return contents;
}

void Courier::Start() {
  if (courier == nullptr || Get().calls.fd() < 0) courier = new Courier;
}

Courier& Courier::Get() { return *courier; }

}  // namespace weft::python
