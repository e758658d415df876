#include "weft/transport/internal/connection/rail_keys.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft::internal {

RailKey::RailKey(WindowKey key, uint64_t skip, backend::Devices peers,
                 backend::Devices through)
    : key_(std::move(key)), skip_(skip), peers_(peers), through_(through) {}

absl::StatusOr<const backend::RemoteRegion*> RailKey::Import(
    const RailState& rail, const RailList& rails) {
  if (is_window() && key_.rail != rail.serial) return nullptr;
  auto remote = rail.link().Import(key_.key, skip_);
  if (!remote.ok()) return remote.status();
  std::erase_if(imported_, [&](const Imported& imported) {
    return FindRail(rails, imported.rail) == nullptr;
  });
  imported_.push_back({rail.serial, *std::move(remote)});
  return imported_.back().remote.get();
}

void RailKey::Move(const WindowKey& key) {
  key_ = key;
  imported_.clear();
}

class RailWindows::Window final : public backend::Window {
 public:
  Window(RailWindows& owner, GrantState& grant)
      : grant(grant),
        segment(grant.segments[grant.windows.size()]),
        owner_(owner),
        number_(++owner.last_number_) {
    owner_.windows_[number_] = this;
  }
  // Freeing one before its bind is done would fail the link. Nobody has its
  // key.
  ~Window() override {
    owner_.windows_.erase(number_);
    if (bound != nullptr && rail->link().transfers_done() < works_at) {
      owner_.unwanted_.push_back({rail, works_at, std::move(bound)});
    }
  }

  WindowKey key() const {
    if (bound == nullptr) return {number_};
    return {number_, rail->serial, bound->PackKey()};
  }
  std::string PackKey() const override { return key().Encode(); }

  GrantState& grant;
  const GrantState::Segment& segment;
  std::unique_ptr<backend::Window> bound;
  RailState* rail = nullptr;  // While it is bound.
  uint64_t works_at = 0;      // Of that rail's count.

 private:
  RailWindows& owner_;
  const uint64_t number_;
};

std::unique_ptr<backend::Window> RailWindows::Create(GrantState& grant,
                                                     RailState* rail) {
  auto window = std::make_unique<Window>(*this, grant);
  if (rail != nullptr && !Bind(*window, *rail)) return nullptr;
  return window;
}

bool RailWindows::Bind(Window& window, RailState& rail) {
  window.bound =
      rail.link().Bind(*window.segment.region->native, window.segment.memory,
                       window.grant.key.access);
  if (window.bound == nullptr) return false;
  window.rail = &rail;
  window.works_at = ++rail.posted;
  if (const auto key = window.bound->hardware_key()) {
    revocations_.OnBound(window.grant, *key);
  }
  return true;
}

void RailWindows::OnStopped(const RailState& rail) {
  std::erase_if(unwanted_, [&](const auto& own) { return own.rail == &rail; });
  for (const auto& [number, window] : windows_) {
    if (window->rail != &rail) continue;
    window->bound.reset();
    window->rail = nullptr;
  }
}

std::optional<WindowKey> RailWindows::Answer(uint64_t number) {
  const auto found = windows_.find(number);
  if (found == windows_.end()) return WindowKey{number, WindowKey::kRevoked};
  Window& window = *found->second;
  if (window.bound == nullptr) {
    // Another thread may be destroying the handle.
    const RegionState& region = *window.segment.region;
    const bool alive = regions_.Pin(region);
    RailState* const rail =
        alive ? FirstUp(rails_, region.native.get()) : nullptr;
    const bool waits =
        FirstUp(rails_) == nullptr || (rail != nullptr && rail->room() == 0);
    const bool bound =
        !waits && rail != nullptr && (Bind(window, *rail) || !rail->up());
    regions_.Unpin();
    if (!alive) return WindowKey{number, WindowKey::kRevoked};
    if (!waits && !bound) return WindowKey{number, WindowKey::kNoRail};
  }
  if (window.rail == nullptr || !window.rail->up() ||
      window.rail->link().transfers_done() < window.works_at) {
    return std::nullopt;
  }
  return window.key();
}

bool RailWindows::Ask(RailKey& key) {
  if (!key.is_window()) return false;
  if (const RailState* rail = FindRail(rails_, key.key().rail);
      rail != nullptr && rail->phase != RailState::Phase::kStopped) {
    return !rail->up();  // It is on its way up or down.
  }
  if (!key.linked()) {
    asking_.PushBack(&key);
    to_ask_.push_back(key.key().number);
  }
  return true;
}

absl::Status RailWindows::OnAnswer(std::string_view payload) {
  const std::optional<WindowKey> answer = WindowKey::Decode(payload);
  if (answer && answer->rail == WindowKey::kRevoked) {
    return absl::PermissionDeniedError(
        "a grant was revoked while a transfer was moving to another rail");
  }
  if (!answer || answer->rail == WindowKey::kNoRail) {
    return absl::UnavailableError(
        "a grant's rail has failed, and the peer has no window for it on "
        "another");
  }
  for (RailKey* key = asking_.front(); key != nullptr;) {
    RailKey& current = *std::exchange(key, asking_.next(key));
    if (current.key().number != answer->number) continue;
    current.Unlink();
    current.Move(*answer);
  }
  return absl::OkStatus();
}

void RailWindows::Pump(SayOnRails say) {
  std::erase_if(unwanted_, [](const Unwanted& own) {
    return own.rail->link().transfers_done() >= own.works_at;
  });
  for (const uint64_t number : std::exchange(to_ask_, {})) {
    say(RailFrame::kAskWindow, number, {});
  }
  std::erase_if(asked_, [&](uint64_t number) {
    const std::optional<WindowKey> answer = Answer(number);
    if (answer) say(RailFrame::kWindow, number, answer->Encode());
    return answer.has_value();
  });
}

}  // namespace weft::internal
