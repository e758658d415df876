#include "weft/verbs/region.h"

#include <infiniband/verbs.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "weft/transport/backend.h"
#include "weft/transport/internal/base/list.h"
#include "weft/transport/internal/base/mutex.h"
#include "weft/transport/internal/base/parallel.h"
#include "weft/transport/internal/base/random.h"
#include "weft/transport/link.h"
#include "weft/transport/options.h"
#include "weft/transport/slice.h"
#include "weft/verbs/device_limits.h"
#include "weft/verbs/handles.h"
#include "weft/verbs/loopback.h"
#include "weft/verbs/nic.h"
#include "weft/verbs/wire.h"

namespace weft::verbs {
namespace {

// mlx5 refuses to bind more, and a refused work request ends the link. No
// device attribute gives the limit.
constexpr size_t kMaxWindowSize = size_t{2} << 30;

constexpr size_t kMaxSpentWindows = 64;

std::optional<uint32_t> FreshKey(const ibv_mw& window, uint8_t& key_byte,
                                 const backend::LinkEvents& events) {
  for (int tries = 0; tries <= UINT8_MAX; ++tries) {
    const uint32_t rkey = (window.rkey & ~uint32_t{0xff}) | key_byte++;
    // Early Soft-RoCE refuses to bind a window under its present key.
    if (rkey != window.rkey && events.MayReuse(rkey)) return rkey;
  }
  return std::nullopt;
}

uint64_t RandomShift(const std::byte* data) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  return DisguisedAddress(address, internal::RandomId()) - address;
}

struct Registration {
  Nic* nic;
  unsigned flags;
  MrHandle mr = nullptr;
  int error = 0;  // If `mr` stays null.
};

void RegisterEach(std::span<Registration> registrations,
                  std::span<std::byte> memory, uint64_t address) {
  internal::PinInParallel(registrations.size(), memory.size(), [&](size_t i) {
    auto& [nic, flags, mr, error] = registrations[i];
    mr.reset(ibv_reg_mr_iova2(nic->pd(), memory.data(), memory.size(), address,
                              flags));
    if (mr == nullptr) error = errno;
  });
}

void Warn(const Nics& nics, const std::string& what, const absl::Status& why) {
  if (const LogSink& log = nics.options().log) {
    log(absl::LogSeverity::kWarning, absl::StrCat(what, ": ", why.message()));
  }
}

}  // namespace

struct WindowList {
  internal::Mutex mutex;
  internal::List<Window> windows ABSL_GUARDED_BY(mutex);
};

Window::Window(WindowHandles handles, Key key, std::shared_ptr<WindowList> list,
               size_t& live)
    : handles_(std::move(handles)),
      key_(std::move(key)),
      list_(std::move(list)),
      live_(live) {
  ++live_;
  const internal::MutexLock lock(list_->mutex);
  list_->windows.PushBack(this);
}

// An invalidation would wait its turn in the send queue. This does not.
Window::~Window() {
  --live_;
  const internal::MutexLock lock(list_->mutex);
  Unlink();
  handles_.reset();
}

absl::StatusOr<std::unique_ptr<backend::Region>> Region::Register(
    const Nics& nics, backend::Devices devices, std::span<std::byte> memory,
    bool writable, Access access, Loopback* atomics) {
  const bool disguised = std::ranges::all_of(
      nics.all(), [](const auto& nic) { return nic->limits().honours_iova; });
  auto region =
      std::make_unique<Region>(memory, disguised, writable, access, atomics);
  absl::Status status = region->Pin(nics, devices, memory);
  if (!status.ok()) return status;
  region->AddRelaxedKeys(nics, memory);
  return region;
}

absl::Status Region::Pin(const Nics& nics, backend::Devices devices,
                         std::span<std::byte> memory) {
  std::vector<Registration> registrations;
  for (const std::unique_ptr<Nic>& nic : nics.all()) {
    if ((devices & nic->bit()) == 0 || nic->failed()) continue;
    registrations.push_back({nic.get(), RegionFlags(nic->limits(), writable_,
                                                    access_, nic_atomics())});
  }
  if (registrations.empty()) {
    return absl::UnavailableError(
        "cannot register memory: none of the chosen RDMA devices works");
  }
  RegisterEach(registrations, memory, Address(data_));
  devices_ = 0;
  mrs_.resize(nics.all().size());
  relaxed_mrs_.resize(mrs_.size());
  lkeys_.resize(mrs_.size());
  absl::Status failure;
  for (auto& [nic, flags, mr, error] : registrations) {
    if (mr != nullptr) {
      devices_ |= nic->bit();
      lkeys_[nic->index()] = {mr->lkey, mr->lkey};
      mrs_[nic->index()] = std::move(mr);
      continue;
    }
    failure = backend::RegistrationError(memory.size(), error);
    nic->CheckPresent();
    // Any other code blames the memory, or the limit on locking it.
    if (!absl::IsUnavailable(failure) && !nic->failed()) return failure;
    Warn(nics, nic->name() + " is left out", failure);
  }
  return devices_ != 0 ? absl::OkStatus() : failure;
}

// After all the strict ones, so that these take no locked memory from those.
void Region::AddRelaxedKeys(const Nics& nics, std::span<std::byte> memory) {
  std::vector<Registration> registrations;
  for (const std::unique_ptr<Nic>& nic : nics.all()) {
    const DeviceLimits& limits = nic->limits();
    if (!IsOn(*nic) || memory.size() < limits.min_relaxed_region) continue;
    registrations.push_back(
        {nic.get(),
         RelaxedFlags(RegionFlags(limits, writable_, access_, false))});
  }
  RegisterEach(registrations, memory, Address(data_));
  for (auto& [nic, flags, mr, error] : registrations) {
    if (mr == nullptr) {
      Warn(nics, "a region has no relaxed ordering on " + nic->name(),
           backend::RegistrationError(memory.size(), error));
      continue;
    }
    lkeys_[nic->index()][1] = mr->lkey;
    relaxed_mrs_[nic->index()] = std::move(mr);
  }
}

Region::Region(std::span<std::byte> memory, bool disguised, bool writable,
               Access access, Loopback* atomics)
    : data_(memory.data()),
      shift_(disguised ? RandomShift(data_) : 0),
      writable_(writable),
      access_(access),
      atomics_(atomics),
      windows_(std::make_shared<WindowList>()) {}

// A device refuses to deregister memory that still has a window.
Region::~Region() {
  const internal::MutexLock lock(windows_->mutex);
  while (Window* window = windows_->windows.PopFront())
    window->handles_.reset();
}

std::string Region::PackKey() const {
  if (access_ == Access::kLocal) return "";
  Key key = {Address(data_), {}};
  for (size_t nic = 0; nic < mrs_.size(); ++nic) {
    if (mrs_[nic] == nullptr) continue;
    key.entries.push_back({static_cast<uint8_t>(nic), mrs_[nic]->rkey,
                           relaxed_mrs_[nic] ? relaxed_mrs_[nic]->rkey : 0});
  }
  return EncodeKey(key);
}

// Under a disguise, a stale key points outside every later region.
std::vector<uint64_t> Region::hardware_keys() const {
  std::vector<uint64_t> keys;
  for (size_t nic = 0; nic < mrs_.size() && shift_ == 0; ++nic) {
    for (const ibv_mr* mr : {mrs_[nic].get(), relaxed_mrs_[nic].get()}) {
      if (mr != nullptr) keys.push_back(uint64_t{nic} << 32 | mr->rkey);
    }
  }
  return keys;
}

absl::StatusOr<uint64_t> Region::ApplyAtomic(
    std::byte* word, uint64_t operand, std::optional<uint64_t> expected) const {
  MrHandle own;
  const auto key_on = [&](const Nic& nic) -> absl::StatusOr<uint32_t> {
    if (access_ == Access::kReadWrite && IsOn(nic)) {
      return mrs_[nic.index()]->rkey;
    }
    // A grant has given more than the region's own key does, or it has none.
    own.reset(
        ibv_reg_mr_iova2(nic.pd(), word, sizeof(uint64_t), Address(word),
                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC));
    if (own != nullptr) return own->rkey;
    return backend::RegistrationError(sizeof(uint64_t), errno);
  };
  return atomics_->Apply(Address(word), key_on, operand, expected);
}

std::unique_ptr<Window> Region::CreateWindow(const Nic& nic,
                                             std::span<std::byte> memory,
                                             Access access, uint8_t& key_byte,
                                             const backend::LinkEvents& events,
                                             size_t& live,
                                             ibv_send_wr& request) const {
  if (!IsOn(nic) || !writable_ || memory.empty() ||
      memory.size() > kMaxWindowSize) {
    return nullptr;
  }
  // A device hands out a freed window again at once. One whose keys are all
  // spent is held until another is found.
  std::vector<MwHandle> spent;
  MwHandle window;
  std::optional<uint32_t> key;
  while (!key) {
    if (window != nullptr) spent.push_back(std::move(window));
    if (spent.size() == kMaxSpentWindows) return nullptr;
    window.reset(ibv_alloc_mw(nic.pd(), IBV_MW_TYPE_2));
    if (window == nullptr) return nullptr;
    key = FreshKey(*window, key_byte, events);
  }
  const uint32_t rkey = *key;
  const uint64_t address = Address(memory.data());
  ibv_mr* mr = mrs_[nic.index()].get();
  MrHandle own;
  if (!nic.limits().windows_drain) {
    // Deregistering does wait. The window alone gives peers access.
    own.reset(ibv_reg_mr_iova2(
        nic.pd(), memory.data(), memory.size(), address,
        RegionFlags(nic.limits(), writable_, Access::kLocal, false)));
    if (own == nullptr) return nullptr;
    mr = own.get();
  }
  request.opcode = IBV_WR_BIND_MW;
  request.bind_mw.mw = window.get();
  request.bind_mw.rkey = rkey;
  request.bind_mw.bind_info = {
      mr, address, memory.size(),
      RemoteFlags(access,
                  nic_atomics() && nic.limits().atomics != IBV_ATOMIC_NONE)};
  return std::make_unique<Window>(
      WindowHandles{std::move(own), std::move(window)},
      Key{address, {{nic.index(), rkey}}}, windows_, live);
}

}  // namespace weft::verbs
