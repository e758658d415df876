// How threads that never take the GIL get work done under it.

#ifndef WEFT_PYTHON_MAILBOX_H_
#define WEFT_PYTHON_MAILBOX_H_

#include <nanobind/nanobind.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "weft/python/interpreter.h"
#include "weft/transport/internal/base/descriptor.h"

namespace weft::python {

class Mailbox : public std::enable_shared_from_this<Mailbox> {
 public:
  // Runs, and is destroyed, with the GIL. It may add to the reader's list.
  using Letter = absl::AnyInvocable<void(nb::list&)>;

  Mailbox();

  // Readable while there are letters. -1 in a forked child.
  int fd() const { return event_.get(); }
  bool empty() const { return empty_.load(std::memory_order_acquire); }

  // From any thread. In a forked child it does nothing.
  void Post(Letter letter);
  nb::list Take();

 private:
  const internal::Descriptor event_;
  std::atomic<bool> empty_ = true;
  std::mutex mutex_;
  std::vector<Letter> letters_;
};

// The two of this process, which the thread of weft/_courier.py reads.
struct Courier {
  // Makes them, if this process has none yet. Needs the GIL.
  static void Start();
  static Courier& Get();

  // Each letter adds a function and its arguments, as a tuple.
  Mailbox calls;
  // Its letters only own things. Any thread with the GIL may empty it, so that
  // a buffer is let go before the program can tell that it is free.
  Mailbox garbage;
};

inline void CollectGarbage() {
  Mailbox& garbage = Courier::Get().garbage;
  if (!garbage.empty()) garbage.Take();
}

}  // namespace weft::python

#endif  // WEFT_PYTHON_MAILBOX_H_
