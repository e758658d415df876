// The TensorPipe baseline, on its shared-memory transport. Bytes travel as a
// payload, through its ring; in the variant "cma" as a tensor, by cross-memory
// attach. Each step starts from the callback of the one before, on TensorPipe's
// own thread, while the main thread sleeps.

#include <semaphore.h>
#include <tensorpipe/tensorpipe.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <utility>

#include "weft/tools/bench/pages.h"
#include "weft/tools/bench/peer.h"

namespace weft::bench {
namespace {

namespace tp = tensorpipe;

void Check(const tp::Error& error) {
  if (error) Fail("TensorPipe: " + error.what());
}

// Sleeps at once. The standard one first spins, on the core that TensorPipe
// needs.
class Semaphore {
 public:
  Semaphore() { sem_init(&semaphore_, /*pshared=*/0, 0); }
  ~Semaphore() { sem_destroy(&semaphore_); }

  void Post() { sem_post(&semaphore_); }
  void Wait() {
    while (sem_wait(&semaphore_) != 0) Require(errno == EINTR, "sem_wait");
  }

 private:
  sem_t semaphore_;
};

class TensorPipeDriver final : public Driver {
 public:
  explicit TensorPipeDriver(const Setup& setup)
      : as_tensor_(setup.variant == "cma"), pages_(setup.memory) {
    context_.registerTransport(0, "shm", tp::transport::shm::create());
    if (as_tensor_) {
      context_.registerChannel(0, "cma", tp::channel::cma::create());
    } else {
      context_.registerChannel(0, "basic", tp::channel::basic::create());
    }
    if (setup.initiator()) {
      pipe_ = context_.connect(setup.partner.Receive());
      return;
    }
    listener_ = context_.listen({"shm://"});
    listener_->accept(
        [this](const tp::Error& error, std::shared_ptr<tp::Pipe> pipe) {
          Check(error);
          pipe_ = std::move(pipe);
          done_.Post();
        });
    setup.partner.Send(listener_->url("shm"));
    done_.Wait();
  }

  ~TensorPipeDriver() override { context_.join(); }

  std::span<std::byte> memory() override { return pages_.bytes(); }

  void Run(const Work& work, size_t iterations) override {
    Initiate(work, iterations);
    done_.Wait();
  }

  void Serve(const Work& work, size_t iterations) override {
    Respond(work, iterations, 0);
    done_.Wait();
  }

 private:
  void Initiate(const Work& work, size_t iterations) {
    if (iterations == 0) return done_.Post();
    for (const Place place : work.places()) {
      Write(pages_.data() + place.local, work.size(), as_tensor_);
    }
    void* into = &answer_;
    if (work.echoed()) into = pages_.data() + work.echo_offset();
    Read(
        into, [] {},
        [this, &work, iterations] { Initiate(work, iterations - 1); });
  }

  // Asks for each message as soon as the one before is described, so that
  // their transfers overlap.
  void Respond(const Work& work, size_t iterations, size_t index) {
    if (iterations == 0) return done_.Post();
    std::byte* into = pages_.data() + work.places()[index].remote;
    if (index + 1 < work.places().size()) {
      return Read(
          into, [=, this, &work] { Respond(work, iterations, index + 1); },
          [] {});
    }
    Read(
        into, [] {},
        [=, this, &work] {
          work.echoed() ? Write(into, work.size(), as_tensor_)
                        : Write(&answer_, sizeof(answer_), false);
          Respond(work, iterations - 1, 0);
        });
  }

  // The answer, or the next iteration's bytes, show that a write has ended.
  void Write(void* data, size_t size, bool as_tensor) {
    tp::Message message;
    if (as_tensor) {
      tp::Message::Tensor& tensor = message.tensors.emplace_back();
      tensor.buffer = tp::CpuBuffer{data};
      tensor.length = size;
      // Naming the device saves the receiver's reply.
      tensor.targetDevice = tp::Device(tp::kCpuDeviceType, 0);
    } else {
      message.payloads.push_back({data, size, {}});
    }
    pipe_->write(std::move(message), [](const tp::Error&) {});
  }

  template <class Described, class Arrived>
  void Read(void* into, Described described, Arrived arrived) {
    pipe_->readDescriptor([=, this](const tp::Error& error,
                                    const tp::Descriptor& descriptor) {
      Check(error);
      tp::Allocation allocation;
      if (descriptor.tensors.empty()) {
        allocation.payloads.push_back({into});
      } else {
        allocation.tensors.push_back({tp::CpuBuffer{into}});
      }
      pipe_->read(std::move(allocation), [arrived](const tp::Error& failure) {
        Check(failure);
        arrived();
      });
      described();
    });
  }

  const bool as_tensor_;
  Pages pages_;
  uint64_t answer_ = 0;
  Semaphore done_;
  tp::Context context_;
  std::shared_ptr<tp::Listener> listener_;
  std::shared_ptr<tp::Pipe> pipe_;
};

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  return weft::bench::RunPeer<weft::bench::TensorPipeDriver>(argc, argv);
}
