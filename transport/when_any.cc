#include "weft/transport/when_any.h"

#include <algorithm>
#include <cstddef>

#include "absl/container/fixed_array.h"
#include "absl/types/span.h"
#include "weft/transport/internal/async/executor.h"
#include "weft/transport/internal/async/op_state.h"
#include "weft/transport/internal/async/result_op.h"
#include "weft/transport/internal/base/ref.h"
#include "weft/transport/op.h"

namespace weft::internal {
namespace {

class FirstOf final : public ResultOp<size_t> {
 public:
  FirstOf(Executor& executor, size_t count)
      : ResultOp(executor, "WhenAny"), watches_(count) {}

  void Start(absl::Span<OpState* const> ops) {
    for (size_t i = 0; i < ops.size(); ++i) {
      if (ops[i] == nullptr || !ops[i]->done()) continue;
      if (!ops[i]->ended()) executor().SendPackedNow();
      return Complete(i);
    }
    for (size_t i = 0; i < ops.size(); ++i) {
      if (ops[i] == nullptr) continue;
      watches_[i].owner = this;
      watches_[i].op = Ref<OpState>(ops[i]);
      ops[i]->Watch(watches_[i]);
    }
    executor().Adopt(this);
  }

 private:
  struct Watch final : Watcher {
    ~Watch() { StopWatching(); }

    void Run() override {
      owner->Withdraw();
      owner->Complete(static_cast<size_t>(this - owner->watches_.data()));
    }

    FirstOf* owner = nullptr;
    Ref<OpState> op;
  };

  void Withdraw() override {
    for (Watch& watch : watches_) {
      watch.StopWatching();
      watch.op = {};
    }
  }

  absl::FixedArray<Watch, 4> watches_;
};

}  // namespace

Op<size_t> WatchAll(absl::Span<OpState* const> ops) {
  const auto* any = std::find_if(ops.begin(), ops.end(),
                                 [](OpState* op) { return op != nullptr; });
  if (any == ops.end() || (*any)->executor().inherited()) return {};
  Executor& executor = (*any)->executor();
  auto* first = executor.NewOp<FirstOf>(executor, ops.size());
  first->Start(ops);
  return OpAccess::Wrap<size_t>(first);
}

}  // namespace weft::internal
