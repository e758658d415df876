// The core's side of a link, for tests.

#ifndef WEFT_UCX_TEST_END_H_
#define WEFT_UCX_TEST_END_H_

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "weft/transport/link.h"

namespace weft::ucx {

struct End final : backend::LinkEvents {
  void OnConnected() override { connected = true; }
  void OnBytes(std::span<const std::byte> bytes) override {
    received.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  void OnProgress() override {}
  void OnFailure(absl::Status status) override { failure = std::move(status); }

  // Sends what fits in one buffer, and says how much that was.
  size_t Send(std::string_view bytes) const {
    const std::span<std::byte> buffer = link->Reserve();
    const size_t size = std::min(buffer.size(), bytes.size());
    if (size == 0) return 0;
    std::memcpy(buffer.data(), bytes.data(), size);
    link->Send(size, {});
    return size;
  }

  bool connected = false;
  std::string received;
  absl::Status failure;
  std::unique_ptr<backend::Link> link;
};

}  // namespace weft::ucx

#endif  // WEFT_UCX_TEST_END_H_
