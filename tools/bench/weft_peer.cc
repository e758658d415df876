// Weft's side, through the public API, with default options.
//
// It finishes operations with Op::Wait. The variant "poll" spins on Progress
// instead, as the baselines do, and "two-threads" splits one-sided work between
// two workers. "registered" uses the caller's memory on one host too, and its
// target sleeps between events.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/time/time.h"
#include "weft/tools/bench/pages.h"
#include "weft/tools/bench/peer.h"
#include "weft/tools/bench/weft_support.h"
#include "weft/weft.h"

namespace weft::bench {
namespace {

constexpr Tag kLastMessage{1};

TransportOptions OptionsFor(const Setup& setup) {
  TransportOptions options;
  options.backend =
      setup.fabric == Fabric::kVerbs ? "verbs"
      : setup.fabric == Fabric::kUcxRdma || setup.variant.starts_with("ucx")
          ? "ucx"
          : "tcp";
  options.libfabric.provider = setup.provider();
  if (!setup.provider().empty()) options.backend = "libfabric";
  options.interfaces = {setup.interface};
  options.require_rdma = setup.fabric == Fabric::kUcxRdma;
  options.ucx.shared_memory = setup.fabric == Fabric::kSharedMemory;
  options.log = [](absl::LogSeverity severity, std::string_view text) {
    if (severity < absl::LogSeverity::kWarning) return;
    std::fprintf(stderr, "weft: %s\n",
                 absl::CHexEscape(std::string(text)).c_str());
  };
  return options;
}

Path PathFor(const Setup& setup) {
  if (setup.checked()) return Path::kChecked;
  return setup.fabric == Fabric::kSharedMemory ? Path::kMapped : Path::kNative;
}

// A worker, its busy endpoint, and its share of the round's transfers.
class alignas(128) Lane {
 public:
  Lane(Worker worker, bool poll) : worker_(std::move(worker)), poll_(poll) {}

  Worker& worker() { return worker_; }
  const Endpoint& endpoint() const { return endpoint_; }
  size_t idle_polls() const { return idle_polls_; }

  void Attach(Endpoint endpoint, const MemoryHandle& memory, Path path) {
    endpoint_ = std::move(endpoint);
    memory_ = memory.slice();
    Check(endpoint_.Send(memory.PackKey()).Wait());
    key_ = Check(endpoint_.UnpackKey(Check(endpoint_.Recv().Wait()).bytes));
    RequirePath(key_, path);
  }

  void Prepare(const Round& round, std::span<const Place> places) {
    const size_t size = round.work.size();
    pause_us_ = round.pause_us;
    idle_polls_ = 0;
    pieces_.clear();
    for (const Place place : places) {
      pieces_.push_back({memory_.subslice(place.local, size),
                         key_.slice(place.remote, size)});
    }
    pending_.reserve(places.size());
    if (round.work.scattered()) PreparePages(round.work);
  }

  void Run(const Work& work, size_t iterations) {
    const auto repeat = [iterations](auto step) {
      for (size_t i = 0; i < iterations; ++i) step();
    };
    const Piece& large = pieces_[0];
    switch (work.kind()) {
      case Kind::kPut:
        if (pieces_.size() == 1) {
          return repeat(
              [&] { Await(endpoint_.Put(large.local, large.remote)); });
        }
        return repeat([&] {
          for (const Piece& p : pieces_) Keep(endpoint_.Put(p.local, p.remote));
          AwaitKept();
        });
      case Kind::kGet:
        return repeat([&] {
          for (const Piece& p : pieces_) Keep(endpoint_.Get(p.local, p.remote));
          AwaitKept();
        });
      case Kind::kPostedPut:
        return repeat([&] { PostAll(); });
      case Kind::kPutBatch:
        return repeat([&] { Await(endpoint_.PutBatch(pieces_)); });
      case Kind::kGetBatch:
        return repeat([&] { Await(endpoint_.GetBatch(pieces_)); });
      case Kind::kPutPages:
      case Kind::kPutCache:
        return repeat([&] { Await(endpoint_.PutPages(local_, remote_)); });
      case Kind::kGetPages:
        return repeat([&] { Await(endpoint_.GetPages(local_, remote_)); });
      case Kind::kPostPages:
        return repeat([&] {
          TimeCall([&] { return endpoint_.PutPages(local_, remote_); });
        });
      case Kind::kPostBatch:
        return repeat([&] { TimeCall([&] { return BuildAndPostBatch(); }); });
      case Kind::kStream:
      case Kind::kStreamEcho:
        return repeat([&, answer = AnswerAt(work, work.echo_offset())] {
          for (const Piece& p : pieces_) Keep(endpoint_.StreamSend(p.local));
          Await(endpoint_.StreamRecvAll(answer));
          AwaitKept();
        });
      case Kind::kMessages:
      case Kind::kMessageEcho:
        return repeat([&, answer = AnswerAt(work, work.echo_offset())] {
          for (const Piece& p : pieces_) Keep(endpoint_.Send(p.local));
          Await(endpoint_.RecvInto(answer));
          AwaitKept();
        });
      case Kind::kBehindGet:
        return repeat([&] {
          PingBeside(endpoint_.Get(large.local, large.remote), /*ahead=*/false);
        });
      case Kind::kBehindStream:
        return repeat([&] {
          PingBeside(endpoint_.StreamSend(large.local), /*ahead=*/false);
        });
      case Kind::kAheadOfPut:
        return repeat([&] {
          PingBeside(endpoint_.Put(large.local, large.remote), /*ahead=*/true);
        });
      case Kind::kAheadOfSend:
        return repeat(
            [&] { PingBeside(endpoint_.Send(large.local), /*ahead=*/true); });
      case Kind::kGetBehindGet:
        return repeat([&] { GetBeside(large); });
    }
  }

  void Serve(const Work& work, size_t iterations) {
    if (work.one_sided()) return;
    const std::span<std::byte> lap = memory_.bytes().first(work.lap());
    const MutableBytes answer = AnswerAt(work, 0);
    while (iterations-- > 0) {
      switch (work.kind()) {
        case Kind::kMessages:
        case Kind::kMessageEcho:
          // Receives are posted ahead, as in the baselines.
          for (const Place place : work.places()) {
            receives_.push_back(
                endpoint_.RecvInto(lap.subspan(place.remote, work.size())));
          }
          for (Op<MessageInfo>& op : receives_) Await(std::move(op));
          receives_.clear();
          Await(endpoint_.Send(answer));
          break;
        case Kind::kBehindGet:
        case Kind::kAheadOfPut:
          EchoMessages();
          break;
        case Kind::kBehindStream:
          EchoBeside(endpoint_.StreamRecvAll(lap));
          break;
        case Kind::kAheadOfSend:
          while (Await(endpoint_.Peek()).size == sizeof(answer_)) {
            Await(endpoint_.RecvInto(answer));
            Await(endpoint_.Send(answer));
          }
          EchoBeside(endpoint_.RecvInto(lap));
          break;
        default:
          for (size_t done = 0; done < work.total(); done += lap.size()) {
            Keep(endpoint_.StreamRecvAll(
                lap.first(std::min(lap.size(), work.total() - done))));
          }
          AwaitKept();
          Await(endpoint_.StreamSend(answer));
      }
    }
  }

 private:
  void PreparePages(const Work& work) {
    const size_t count = work.places().size() / work.layers();
    const size_t span = 2 * count * work.size();
    const bool posted =
        work.kind() == Kind::kPostPages || work.kind() == Kind::kPostBatch;
    local_layers_.clear();
    remote_layers_.clear();
    for (size_t i = 0; i < (posted ? Work::kPostedLayers : work.layers());
         ++i) {
      const size_t start = i % work.layers() * span;
      local_layers_.push_back(memory_.subslice(start + work.skew(), span));
      remote_layers_.push_back(key_.slice(start, span));
    }
    local_pages_.clear();
    remote_pages_.clear();
    for (const Place place : work.places().first(count)) {
      local_pages_.push_back((place.local - work.skew()) / work.size());
      remote_pages_.push_back(place.remote / work.size());
    }
    local_ = {local_layers_, local_pages_, work.size()};
    remote_ = {remote_layers_, remote_pages_, work.size()};
  }

  // The list keeps its memory from one call to the next.
  Op<void> BuildAndPostBatch() {
    const size_t size = local_.size;
    pieces_.clear();
    for (size_t layer = 0; layer < local_layers_.size(); ++layer) {
      for (size_t i = 0; i < local_pages_.size(); ++i) {
        pieces_.push_back(
            {local_layers_[layer].subslice(local_pages_[i] * size, size),
             remote_layers_[layer].subslice(remote_pages_[i] * size, size)});
      }
    }
    return endpoint_.PutBatch(pieces_);
  }

  template <class Call>
  void TimeCall(Call call) {
    const auto start = std::chrono::steady_clock::now();
    Op<void> op = call();
    const std::chrono::nanoseconds time =
        std::chrono::steady_clock::now() - start;
    Await(std::move(op));
    Report("call_ns", std::to_string(time.count()));
  }

  MutableBytes AnswerAt(const Work& work, size_t echo_offset) {
    if (!work.echoed()) return MutableBytes(&answer_, sizeof(answer_));
    return memory_.bytes().subspan(echo_offset, work.size());
  }

  template <class T>
  T Await(Op<T>&& op) {
    if (!poll_) return Check(std::move(op).Wait());
    while (!op.done()) {
      if (pause_us_ != 0) WeftBenchPause(pause_us_);
      if (worker_.Progress() == 0 && !op.done()) ++idle_polls_;
    }
    return Check(std::move(op).Take());
  }

  void Keep(Op<void>&& op) {
    if (op.done()) return Check(std::move(op).Take());
    pending_.push_back(std::move(op));
  }

  void AwaitKept() {
    for (Op<void>& op : pending_) Await(std::move(op));
    pending_.clear();
  }

  void PostAll() {
    for (const Piece& piece : pieces_) {
      const absl::Status status = endpoint_.PostPut(piece.local, piece.remote);
      if (status.ok()) [[likely]]
        continue;
      if (!absl::IsResourceExhausted(status)) Check(status);
      Await(endpoint_.Writable());
      Check(endpoint_.PostPut(piece.local, piece.remote));
    }
    Await(endpoint_.Flush());
  }

  // Times one small `step` after another for as long as `transfer` lasts.
  template <class Step>
  void TimeBeside(Op<void> transfer, Step step) {
    std::string waits;
    do {
      const auto start = std::chrono::steady_clock::now();
      step();
      const std::chrono::nanoseconds wait =
          std::chrono::steady_clock::now() - start;
      waits += std::to_string(wait.count()) + ' ';
    } while (!transfer.done());
    Await(std::move(transfer));
    Report("waits_ns", waits);
  }

  void GetBeside(const Piece& large) {
    TimeBeside(endpoint_.Get(large.local, large.remote), [&] {
      answer_ = Await(endpoint_.GetObject<uint64_t>(key_.slice(0, 8)));
    });
    if (std::memcmp(&answer_, memory_.bytes().data(), 8) != 0) {
      Fail("wrong bytes in a small get");
    }
  }

  void PingBeside(Op<void> transfer, bool ahead) {
    TimeBeside(std::move(transfer), [&] { Ping(Tag{}, ahead); });
    Ping(kLastMessage, /*ahead=*/false);
  }

  void Ping(Tag tag, bool ahead) {
    const uint64_t sent = ++pings_;
    const Bytes bytes(&sent, sizeof(sent));
    Await(ahead ? endpoint_.SendAhead(bytes, tag) : endpoint_.Send(bytes, tag));
    Await(endpoint_.RecvInto(MutableBytes(&answer_, sizeof(answer_))));
    if (answer_ != sent) Fail("wrong bytes in an echoed message");
  }

  // `before_last` runs before the last message is answered.
  void EchoMessages(absl::FunctionRef<void()> before_last = [] {}) {
    const MutableBytes message(&answer_, sizeof(answer_));
    while (Await(endpoint_.RecvInto(message)).tag != kLastMessage) {
      Await(endpoint_.Send(message));
    }
    before_last();
    Await(endpoint_.Send(message));
  }

  template <class T>
  void EchoBeside(Op<T> transfer) {
    EchoMessages([&] { Await(std::move(transfer)); });
  }

  Worker worker_;
  const bool poll_;
  Endpoint endpoint_;
  RemoteKey key_;
  LocalSlice memory_;
  std::vector<Piece> pieces_;
  std::vector<LocalSlice> local_layers_;
  std::vector<RemoteSlice> remote_layers_;
  std::vector<uint32_t> local_pages_;
  std::vector<uint32_t> remote_pages_;
  weft::Pages<LocalSlice> local_;
  weft::Pages<RemoteSlice> remote_;
  std::vector<Op<void>> pending_;
  std::vector<Op<MessageInfo>> receives_;
  uint64_t answer_ = 0;
  uint64_t pings_ = 0;
  unsigned pause_us_ = 0;
  size_t idle_polls_ = 0;
};

class WeftDriver final : public Driver {
 public:
  explicit WeftDriver(const Setup& setup)
      : setup_(setup), transport_(Check(CreateTransport(OptionsFor(setup)))) {
    memory_ =
        Check(PathFor(setup) == Path::kMapped
                  ? transport_->Allocate(setup.memory, Access::kReadWrite)
                  : transport_->Register(pages_.emplace(setup.memory).bytes(),
                                         Access::kReadWrite));
    const bool two = setup.variant == "two-threads";
    lanes_.reserve(2);
    AddLane();
    if (two && setup.initiator()) {
      AddLane();
    } else if (two) {
      Lane& lane = lanes_[0];
      second_ = Connect(lane.worker());
      Check(second_.Send(memory_.PackKey()).Wait());
      Check(second_.Recv().Wait());
    }
    Report("link", lanes_[0].endpoint().description().lanes + ", " +
                       std::string(PathName(PathFor(setup))) + " path");
    if (transport_->backend() == "ucx") ReportUcxVersion();
  }

  std::span<std::byte> memory() override { return memory_.bytes(); }

  void AddIdleEndpoint() override {
    Endpoint& endpoint = idle_.emplace_back(Connect(lanes_[0].worker()));
    uint64_t word = 0;
    Check(endpoint.Send(Bytes(&word, sizeof(word))).Wait());
    Check(endpoint.RecvInto(MutableBytes(&word, sizeof(word))).Wait());
  }

  void Prepare(const Round& round) override {
    counting_ = round.pause_us != 0;
    const std::span<const Place> places = round.work.places();
    const size_t share = places.size() / lanes_.size();
    lanes_[0].Prepare(round, places.first(share));
    if (lanes_.size() > 1) lanes_[1].Prepare(round, places.subspan(share));
  }

  void Finish() override {
    if (counting_) Report("idle_polls", std::to_string(lanes_[0].idle_polls()));
  }

  void Run(const Work& work, size_t iterations) override {
    if (lanes_.size() == 1) return lanes_[0].Run(work, iterations);
    // The time is that of both threads together, so it shows any contention.
    // The second takes the core of the target, which sleeps on the mapped path.
    std::atomic<bool> moved = false;
    std::thread second([&] {
      PinThread(setup_.partner_cpu);
      moved = true;
      lanes_[1].Run(work, iterations);
    });
    while (!moved) std::this_thread::yield();
    lanes_[0].Run(work, iterations);
    second.join();
  }

  void Serve(const Work& work, size_t iterations) override {
    lanes_[0].Serve(work, iterations);
  }

  void Progress() override {
    if (setup_.variant == "registered") {
      return lanes_[0].worker().WaitForEvents(absl::Milliseconds(20));
    }
    for (Lane& lane : lanes_) lane.worker().Progress();
  }

 private:
  void AddLane() {
    Lane& lane = lanes_.emplace_back(Check(transport_->CreateWorker()),
                                     setup_.variant.ends_with("poll"));
    lane.Attach(Connect(lane.worker()), memory_, PathFor(setup_));
  }

  Endpoint Connect(Worker& worker) {
    if (setup_.initiator()) {
      if (address_.empty()) address_ = setup_.partner.Receive();
      return Check(worker.Connect(address_).Wait());
    }
    if (!listener_) {
      const bool v6 = setup_.address.find(':') != std::string::npos;
      listener_ = Check(worker.Listen(v6 ? "[" + setup_.address + "]:0"
                                         : setup_.address + ":0"));
      setup_.partner.Send(listener_.address());
    }
    return Check(listener_.Accept().Wait());
  }

  const Setup& setup_;
  std::optional<Pages> pages_;
  std::unique_ptr<Transport> transport_;
  MemoryHandle memory_;
  std::vector<Lane> lanes_;
  std::string address_;
  Listener listener_;
  Endpoint second_;  // The target's end of the initiator's second lane.
  std::vector<Endpoint> idle_;
  bool counting_ = false;
};

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  return weft::bench::RunPeer<weft::bench::WeftDriver>(argc, argv);
}
