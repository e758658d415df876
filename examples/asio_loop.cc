// A worker inside Asio's event loop, on Asio's thread. The client sends a
// message at each tick of an Asio timer, and the server echoes it. In between,
// both sleep in Asio.
//
//   asio_loop --listen=10.0.0.1:4711     asio_loop --connect=10.0.0.1:4711

#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>
#include <chrono>
#include <string>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/examples/flags.h"
#include "weft/weft.h"

namespace weft::examples {
namespace {

constexpr int kTicks = 20;

// Progresses a worker whenever it has work. It must outlive the loop's run().
class WorkerDriver {
 public:
  WorkerDriver(asio::io_context& loop, Worker& worker)
      : worker_(worker), descriptor_(loop, worker.fd()) {
    asio::post(loop, [this] { Step(); });
  }
  ~WorkerDriver() { descriptor_.release(); }  // The worker closes it.

 private:
  void Step() {
    worker_.Progress();
    if (worker_.Arm()) {
      descriptor_.async_wait(asio::posix::stream_descriptor::wait_read,
                             [this](std::error_code error) {
                               if (!error) Step();
                             });
    } else {
      // More is due, but Asio's other handlers get their turn first.
      asio::post(descriptor_.get_executor(), [this] { Step(); });
    }
  }

  Worker& worker_;
  asio::posix::stream_descriptor descriptor_;
};

Task<absl::Status> Echo(Listener listener) {
  Endpoint client = OrExit(co_await listener.Accept());
  for (int echoed = 0;; ++echoed) {
    absl::StatusOr<Message> message = co_await client.Recv();
    if (absl::IsOutOfRange(message.status())) {
      absl::PrintF("echoed %d messages\n", echoed);
      co_return co_await client.Close();
    }
    OrExit(message.status());
    OrExit(co_await client.Send(std::move(message->bytes)));
  }
}

// A promise turns any of Asio's completions into an Op, and wakes the worker.
// A handler that uses the worker directly ends with worker.Wake(), so that the
// driver arms it again.
Op<void> Tick(Worker& worker, asio::steady_timer& timer) {
  auto [promise, op] = MakePromise<void>(worker);
  timer.expires_after(std::chrono::milliseconds(10));
  timer.async_wait(
      [promise = std::move(promise)](std::error_code error) mutable {
        if (!error) promise.Set(absl::OkStatus());
      });
  return std::move(op);
}

Task<absl::Status> Ping(asio::io_context& loop, Worker& worker,
                        std::string address) {
  Endpoint server = OrExit(co_await worker.Connect(address));
  asio::steady_timer timer(loop);
  for (int i = 0; i < kTicks; ++i) {
    OrExit(co_await Tick(worker, timer));
    const std::string text = absl::StrFormat("tick %d", i);
    OrExit(co_await server.Send(text));
    const Message echo = OrExit(co_await server.Recv());
    if (echo.bytes != text) co_return absl::DataLossError("a wrong echo");
  }
  absl::PrintF("verified %d echoes\n", kTicks);
  co_return co_await server.Close();
}

void Run(const Flags& flags) {
  const auto transport = OrExit(CreateTransport(flags.options));
  asio::io_context loop;
  Worker worker = OrExit(transport->CreateWorker());
  WorkerDriver driver(loop, worker);
  Spawn(worker, flags.connect.empty() ? Echo(Announce(worker, flags.listen))
                                      : Ping(loop, worker, flags.connect))
      .Then([&](const absl::Status& status) {
        OrExit(status);
        loop.stop();
      });
  loop.run();
}

}  // namespace
}  // namespace weft::examples

int main(int argc, char** argv) {
  weft::examples::Run(weft::examples::ParseFlags(
      argc, argv, "Echoes messages from inside Asio's event loop."));
}
