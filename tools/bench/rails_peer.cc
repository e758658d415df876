// Weft's side in one of two guests with several rails, through the public API,
// with default options but for the backend and max_rails. rails.py gives the
// orders, as lines of a word and numbers.

#include <poll.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/log_severity.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/tools/bench/outage.h"
#include "weft/tools/bench/peer.h"
#include "weft/tools/bench/weft_support.h"
#include "weft/tools/pattern.h"
#include "weft/weft.h"

namespace weft::bench {
namespace {

using Clock = Outage::Clock;

constexpr int kRails = 4;
constexpr size_t kMemory = 8 << 20;
constexpr absl::Duration kPatience = absl::Seconds(20);
// Time for the initiator to get its order, and to be in the midst of its puts.
constexpr std::chrono::milliseconds kCutDelay{300};

int64_t Nanoseconds(Clock::duration duration) {
  return std::chrono::nanoseconds(duration).count();
}

// Limits what each rail sends, in bytes a second, with room to queue all that
// can be in flight. 0 lifts the limit.
void Shape(const std::vector<uint64_t>& rates) {
  FILE* const tc = popen("PATH=/usr/sbin:/sbin tc -batch -", "w");
  Require(tc != nullptr, "popen");
  for (size_t rail = 0; rail < rates.size(); ++rail) {
    absl::FPrintF(
        tc, "qdisc replace dev roce%d root %s\n", rail,
        rates[rail] == 0
            ? "pfifo limit 100000"
            : absl::StrFormat("netem limit 100000 rate %dbps", rates[rail]));
  }
  if (pclose(tc) != 0) Fail("tc could not limit the wires");
}

class RailsPeer {
 public:
  // The target says where it listens before it waits for the initiator.
  explicit RailsPeer(const Arguments& arguments) {
    TransportOptions options;
    options.backend = arguments.Text("fabric") == "verbs" ? "verbs" : "ucx";
    // Printing a warning would take an emulated guest much of an outage's gap.
    options.log = [](absl::LogSeverity, std::string_view) {};
    const bool initiator = arguments.Text("role") == "initiator";
    if (initiator) options.rdma.max_rails = arguments.Number("max_rails");
    transport_ = Check(CreateTransport(options));
    worker_ = Check(transport_->CreateWorker());
    memory_ = Check(transport_->Allocate(kMemory, Access::kReadWrite));
    if (initiator) {
      Connect(arguments.Text("address"));
    } else {
      Accept();
    }
    if (options.backend == "ucx") ReportUcxVersion();
  }

  // Progresses until there is an order. It sleeps between events, since two
  // guests may have to share two cores.
  void AwaitOrder() {
    std::array<pollfd, 2> sources = {
        {{STDIN_FILENO, POLLIN, 0}, {worker_.fd(), POLLIN, 0}}};
    while (sources[0].revents == 0) {
      if (worker_.Progress() != 0) continue;
      poll(sources.data(), sources.size(), worker_.Arm() ? -1 : 0);
    }
  }

  void Obey(const std::string& order) {
    std::istringstream words(order);
    std::string word;
    words >> word;
    std::vector<uint64_t> n;
    for (uint64_t number; words >> number;) n.push_back(number);
    const auto is = [&](const char* name, size_t numbers) {
      return word == name && n.size() == numbers;
    };
    if (is("shape", kRails)) return Shape(n);
    if (is("fill", 2)) return tools::FillPattern(Front(n[0]), n[1]);
    if (is("check", 2)) return Check(tools::CheckPattern(Front(n[0]), n[1]));
    if (is("put", 3)) return Put(n[0], n[1], n[2]);
    if (is("send", 0)) return Check(endpoint_.Send(Front(8)).Wait(kPatience));
    if (is("receive", 0)) {
      return Check(endpoint_.Recv().Wait(kPatience).status());
    }
    if (is("rails", 0)) return ReportRails();
    if (is("cut", 1)) return void(outage_.emplace(n[0], kCutDelay));
    if (is("ride", 1)) return RideOutFailure(n[0]);
    if (is("since", 0) && outage_) {
      const Clock::time_point reported = outage_->Reported();
      return Report("ns", absl::StrCat(Nanoseconds(Clock::now() - reported)));
    }
    if (is("restore", 0)) return outage_.reset();
    Fail("malformed order: " + order);
  }

 private:
  void Accept() {
    Listener listener = Check(worker_.Listen("0.0.0.0:0"));
    const std::string address = listener.address();
    Report("port", address.substr(address.rfind(':') + 1));
    EndAnswer();
    endpoint_ = Check(listener.Accept().Wait(3 * kPatience));
    Check(endpoint_.Send(memory_.PackKey()).Wait(kPatience));
  }

  void Connect(const std::string& address) {
    endpoint_ = Check(worker_.Connect(address).Wait(kPatience));
    key_ = Check(
        endpoint_.UnpackKey(Check(endpoint_.Recv().Wait(kPatience)).bytes));
    RequirePath(key_, Path::kNative);
  }

  MutableBytes Front(size_t size) const {
    if (size > kMemory) Fail("the work does not fit this side's memory");
    return memory_.bytes().first(size);
  }

  Op<void> StartPut(size_t offset, size_t size) {
    return endpoint_.Put(memory_.slice(offset, size), key_.slice(offset, size));
  }

  // Reports the time from each put's end to the next, `depth` being in flight.
  void Put(size_t size, size_t count, size_t depth) {
    std::vector<Op<void>> flying(depth);
    std::string samples;
    Clock::time_point last = Clock::now();
    for (size_t i = 0; i < count + depth; ++i) {
      Op<void>& op = flying[i % depth];
      if (i >= depth) {
        Check(std::move(op).Wait(kPatience));
        const Clock::time_point now = Clock::now();
        absl::StrAppend(&samples, Nanoseconds(now - last), " ");
        last = now;
      }
      if (i < count) op = StartPut(i % depth * size, size);
    }
    Report("samples_ns", samples);
  }

  // Puts one at a time until a rail has been given up. The last of them may
  // have ended just before that, so only one more shows that transfers go on.
  void RideOutFailure(size_t size) {
    const uint64_t before = endpoint_.counters().failovers;
    const Clock::time_point deadline =
        Clock::now() + absl::ToChronoSeconds(kPatience);
    while (endpoint_.counters().failovers == before) {
      if (Clock::now() > deadline) Fail("no rail was given up");
      Check(StartPut(0, size).Wait(kPatience));
    }
    Check(StartPut(0, 8).Wait(kPatience));
    Report("resumed_ns",
           absl::StrCat(Nanoseconds(Clock::now().time_since_epoch())));
  }

  void ReportRails() const {
    std::string text;
    for (const Rail& rail : endpoint_.description().rails) {
      absl::StrAppendFormat(&text, "%s,%d,%d ", rail.local,
                            rail.state == Rail::State::kUp, rail.bytes);
    }
    Report("rails", text);
  }

  std::unique_ptr<Transport> transport_;
  MemoryHandle memory_;
  Worker worker_;
  Endpoint endpoint_;
  RemoteKey key_;
  std::optional<Outage> outage_;
};

void Run(const Arguments& arguments) {
  // The peer of an earlier row may have failed while a rail was down.
  for (int rail = 0; rail < kRails; ++rail) SetRailUp(rail, true);
  RailsPeer peer(arguments);
  // An order comes only after the last one's answer, so none waits in a buffer.
  for (std::array<char, 256> order;;) {
    EndAnswer();
    peer.AwaitOrder();
    if (std::fgets(order.data(), order.size(), stdin) == nullptr) return;
    peer.Obey(order.data());
  }
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  weft::bench::Run(weft::bench::Arguments(argc, argv));
}
