// What stands behind a Python Op. It outlives that, until it ends.

#ifndef WEFT_PYTHON_OPERATION_H_
#define WEFT_PYTHON_OPERATION_H_

#include <nanobind/nanobind.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/python/driver.h"
#include "weft/python/holdings.h"
#include "weft/python/interpreter.h"
#include "weft/python/mailbox.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/op.h"

namespace weft::python {

// What an operation is for, which decides what becomes of it when it is
// dropped.
enum class Purpose : uint8_t {
  // It goes on, and a closing worker waits for it.
  kOutgoing,
  // It fills the caller's buffer from the peer's sends, and goes on.
  kFilling,
  // It takes something from the peer to give as its result. It goes on, but no
  // longer keeps its endpoint or listener, as it might wait for ever.
  kTaking,
  // It changes nothing, and is cancelled.
  kWatching,
};

// Calls need the GIL.
class Operation final : private internal::Watcher, private Pending {
 public:
  // Makes the result's Python object, any number of times, or raises.
  using Maker = absl::AnyInvocable<nb::object() const>;
  // Takes the result of an operation that has ended, under the driver's lock.
  // Null for an Op<void>.
  using Taker = absl::AnyInvocable<absl::Status(Op<void>, Maker&)>;

  struct Drop {
    void operator()(Operation* operation) const { operation->Dropped(); }
  };
  // What a Python Op is.
  struct Handle {
    Operation* operator->() const { return operation.get(); }
    std::unique_ptr<Operation, Drop> operation;
  };

  // Runs `call` under the driver's lock, and returns a Python Op.
  static nb::object Start(Purpose purpose, Holdings holdings, Taker taker,
                          absl::FunctionRef<Op<void>()> call);
  // For a list of Python Ops, which it keeps.
  static nb::object WhenAny(nb::list ops);

  // Each of these two lets signal handlers run, and raises what they do.
  nb::object Wait(absl::Duration timeout);
  bool WaitFor(absl::Duration timeout);

  void Cancel(absl::StatusCode code = absl::StatusCode::kCancelled);
  void SetTimeout(absl::Duration timeout);
  // Has `token` posted once it has ended, which may be now.
  void Notify(std::shared_ptr<Mailbox> mailbox, uint64_t token);
  // Whether it has ended with something of the peer's that cannot be had again.
  bool Consumed();

 private:
  Operation(Purpose purpose, Holdings holdings, Taker taker);

  bool ended() const { return ended_.load(std::memory_order_acquire) != 0; }
  bool receives() const {
    return purpose_ == Purpose::kFilling || purpose_ == Purpose::kTaking;
  }
  void Block(internal::Instant deadline);
  void LetGo();
  void Take();
  void Dropped();

  // Under the lock.
  void Begin(Op<void> op);
  void EndIfDone();
  void Discard();
  void Run() override { EndIfDone(); }
  bool outgoing() const override { return purpose_ == Purpose::kOutgoing; }
  bool Uses(const Region& region) const override {
    return holdings_->Uses(region);
  }
  void Stop() override;

  const std::shared_ptr<Driver> driver_;
  const Purpose purpose_;
  // Until it has ended, the driver reads these too.
  std::optional<Holdings> holdings_;
  Taker taker_;

  // Under the lock. The result stays in `op_` until Python asks for it, since
  // the contract depends on whether the program has seen a put fail.
  Op<void> op_;
  internal::Ref<internal::OpState> state_;
  std::vector<std::pair<std::shared_ptr<Mailbox>, uint64_t>> listeners_;
  bool dropped_ = false;

  std::atomic<uint32_t> ended_ = 0;  // A futex.
  std::atomic<int> sleepers_ = 0;
  bool packed_ = false;  // A send that was copied, and has perhaps not left.
  // A wait for it was interrupted or, if it takes something, has timed out. To
  // drop it then is to cancel it.
  bool given_up_ = false;

  // Written once under the lock, and then read with the GIL.
  std::atomic<bool> taken_ = false;
  absl::Status status_;
  std::shared_ptr<Maker> maker_;
  nb::object value_;
};

// The result of a Python Op, however long it takes.
inline nb::object WaitOn(nb::handle op) {
  return nb::cast<Operation::Handle&>(op)->Wait(absl::InfiniteDuration());
}

// `call` returns an Op<void>.
template <class Call>
nb::object Start(Purpose purpose, Holdings holdings, Call call) {
  return Operation::Start(purpose, std::move(holdings), nullptr, call);
}

template <class T>
T ResultTypeOf(Op<T>);

// `call` returns an Op<T>. Under the driver's lock, `adopt` turns the T into
// something that can be used without it. With the GIL, `make` then turns that
// into a Python object.
template <class Call, class Adopt, class Make>
nb::object Start(Purpose purpose, Holdings holdings, Call call, Adopt adopt,
                 Make make) {
  using internal::OpAccess;
  using T = decltype(ResultTypeOf(call()));
  auto taker = [adopt = std::move(adopt), make](Op<void> op,
                                                Operation::Maker& maker) {
    Result<T> result = OpAccess::Wrap<T>(OpAccess::Release(op)).Take();
    if (!result.ok()) return std::move(result).status();
    maker = [make, value = adopt(*std::move(result))] { return make(value); };
    return absl::OkStatus();
  };
  return Operation::Start(purpose, std::move(holdings), std::move(taker), [&] {
    Op<T> op = call();
    return OpAccess::Wrap<void>(OpAccess::Release(op));
  });
}

inline constexpr auto kAsItIs = [](auto value) { return value; };
inline constexpr auto kCast = [](const auto& value) {
  return nb::cast(value, nb::rv_policy::copy);
};

// For a T that has the worker's thread rule.
template <class Call>
nb::object StartHeld(Purpose purpose, Holdings holdings, Call call) {
  const auto hold = [&driver = holdings.driver()]<class T>(T value) {
    return Held<T>::Make(driver, std::move(value));
  };
  return Start(purpose, std::move(holdings), call, hold, kCast);
}

}  // namespace weft::python

#endif  // WEFT_PYTHON_OPERATION_H_
