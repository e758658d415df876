#include "weft/testing/node.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "weft/testing/checks.h"
#include "weft/testing/configuration.h"
#include "weft/testing/pattern.h"

namespace weft::testing {
namespace {

constexpr uint64_t kGuardSeed = 0xabcdef;

thread_local Node* current_node = nullptr;

size_t GuardSize() { return static_cast<size_t>(getpagesize()); }

}  // namespace

Node::Node(Settings settings) : settings(std::move(settings)) {
  current_node = this;
}

Node::~Node() {
  worker = Worker();  // Its last callbacks may still ask for the node.
  current_node = nullptr;
}

Node& Node::Current() {
  if (current_node == nullptr) Fail("This thread is neither test nor peer");
  return *current_node;
}

TransportOptions& options() { return Node::Current().settings.options; }

Transport& transport() {
  Node& node = Node::Current();
  if (node.transport == nullptr) {
    node.transport = Must(CreateTransport(options()));
    EXPECT_EQ(node.transport->backend(), configuration().backend);
    // Set by `./dev test --ucx`, which must not pass on the wrong library.
    const char* ucx = std::getenv("WEFT_TEST_UCX");
    if (ucx != nullptr && configuration().backend == "ucx") {
      EXPECT_TRUE(
          Contains(node.transport->reason(), std::string("UCX ") + ucx));
    }
  }
  return *node.transport;
}

Worker& worker() {
  Node& node = Node::Current();
  if (!node.worker) node.worker = Must(transport().CreateWorker());
  return node.worker;
}

Listener Listen(Location at) {
  return Must(worker().Listen(configuration().host + ":0"), at);
}

void ProgressUntil(const std::function<bool()>& done, Location at) {
  const absl::Time deadline = absl::Now() + Patience();
  while (!done()) {
    if (absl::Now() > deadline) Fail("The condition never came true", at);
    worker().WaitForEvents(absl::Milliseconds(1));
  }
}

void Settle() {
  ASSERT_OK(
      worker().Sleep(absl::Milliseconds(configuration().emulated ? 100 : 30)));
}

Memory::Memory(size_t size, Access access, MemoryKind kind, Location at) {
  if (kind == MemoryKind::kAllocated) {
    handle_ = Must(transport().Allocate(size, access), at);
    bytes_ = handle_.bytes();
    path_ = configuration().allocated_path;
    return;
  }
  const size_t total = size + 2 * GuardSize();
  void* mapping = mmap(nullptr, total, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) Fail("Cannot map the test's memory", at);
  mapping_ = {static_cast<std::byte*>(mapping), total};
  FillPattern(mapping_.first(GuardSize()), kGuardSeed);
  FillPattern(mapping_.last(GuardSize()), kGuardSeed);
  bytes_ = mapping_.subspan(GuardSize(), size);
  handle_ = Must(transport().Register(bytes_, access), at);
  path_ = configuration().registered_path;
}

Memory::~Memory() {
  handle_ = MemoryHandle();
  if (mapping_.empty()) return;
  EXPECT_TRUE(HasPattern(mapping_.first(GuardSize()), kGuardSeed))
      << "in the guard before the region";
  EXPECT_TRUE(HasPattern(mapping_.last(GuardSize()), kGuardSeed))
      << "in the guard after the region";
  munmap(mapping_.data(), mapping_.size());
}

}  // namespace weft::testing
