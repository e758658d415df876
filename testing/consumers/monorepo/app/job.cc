#include "app/job.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "weft/weft.h"

namespace {

absl::Status Exchange(weft::Transport& transport, weft::Endpoint& owner,
                      weft::Endpoint& user) {
  std::vector<uint32_t> memory(size_t{1} << 18);
  std::iota(memory.begin(), memory.end(), 1);
  auto handle = transport.Register(memory, weft::Access::kReadWrite);
  if (!handle.ok()) return handle.status();

  std::string packed(handle->PackKey().size(), '\0');
  absl::Status status = owner.StreamSend(handle->PackKey()).Wait();
  if (status.ok()) status = user.StreamRecvAll(packed).Wait();
  if (!status.ok()) return status;
  auto key = user.UnpackKey(packed);
  if (!key.ok()) return key.status();

  std::vector<uint32_t> copy(memory.size());
  status = user.Get(copy, key->slice()).Wait();
  if (!status.ok()) return status;
  if (copy != memory) return absl::DataLossError("the get is wrong");

  std::reverse(copy.begin(), copy.end());
  status = user.Put(copy, key->slice()).Wait();
  if (!status.ok()) return status;
  if (copy != memory) return absl::DataLossError("the put is wrong");
  return absl::OkStatus();
}

}  // namespace

absl::Status RunJob(weft::Transport& transport, const std::string& host) {
  auto worker = transport.CreateWorker();
  if (!worker.ok()) return worker.status();
  auto listener = worker->Listen(host + ":0");
  if (!listener.ok()) return listener.status();

  weft::Op<weft::Endpoint> accept = listener->Accept();
  auto user = worker->Connect(listener->address()).Wait();
  if (!user.ok()) return user.status();
  auto owner = std::move(accept).Wait();
  if (!owner.ok()) return owner.status();
  return Exchange(transport, *owner, *user);
}
