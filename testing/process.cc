#include "weft/testing/process.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest-spi.h"
#include "gtest/gtest.h"

// Present under LeakSanitizer, whose check at exit a child's _exit would skip.
extern "C" [[gnu::weak]] void __lsan_do_leak_check();

namespace weft::testing {
namespace {

using ::testing::TestPartResult;

// One datagram, so that several processes can share the socket.
struct Report {
  TestPartResult::Type type;
  int line;
  char file[256];
  char message[4096];
};

class Forwarder : public ::testing::ScopedFakeTestPartResultReporter {
 public:
  explicit Forwarder(int socket)
      : ScopedFakeTestPartResultReporter(INTERCEPT_ALL_THREADS, nullptr),
        socket_(socket) {}

  void ReportTestPartResult(const TestPartResult& result) override {
    Report report = {result.type(), result.line_number(), {}, {}};
    std::snprintf(report.file, sizeof(report.file), "%s",
                  result.file_name() == nullptr ? "" : result.file_name());
    std::snprintf(report.message, sizeof(report.message), "%s",
                  result.message());
    send(socket_, &report, sizeof(report), MSG_NOSIGNAL);
    if (result.fatally_failed()) _exit(1);
  }

 private:
  int socket_;
};

void Replay(const Report& report) {
  if (report.type == TestPartResult::kSkip) GTEST_SKIP() << report.message;
  if (report.type != TestPartResult::kSuccess) {
    ADD_FAILURE_AT(report.file, report.line) << report.message;
  }
}

// Returns true once every process has gone, and false if they must be killed.
bool ReplayReports(int socket, absl::Duration limit) {
  const absl::Time deadline = absl::Now() + limit;
  while (absl::Now() < deadline) {
    pollfd readable = {socket, POLLIN, 0};
    if (poll(&readable, 1, /*timeout=*/100) <= 0) continue;
    Report report;
    if (recv(socket, &report, sizeof(report), 0) <= 0) return true;
    Replay(report);
    if (report.type == TestPartResult::kFatalFailure) return false;
  }
  ADD_FAILURE() << "The watchdog ended the test after " << limit;
  return false;
}

// An exception must not unwind into the child's copy of the test runner.
[[noreturn]] void RunChild(const std::function<void()>& function,
                           pid_t parent) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  function();
  std::fflush(nullptr);
  if (__lsan_do_leak_check != nullptr) __lsan_do_leak_check();
  _exit(0);
}

class Process final : public Activity {
 public:
  explicit Process(const std::function<void()>& function) {
    std::fflush(nullptr);
    const pid_t parent = getpid();
    pid_ = fork();
    if (pid_ == 0) RunChild(function, parent);
    if (pid_ < 0) {
      std::perror("fork");
      _exit(1);
    }
  }
  ~Process() override {
    if (joined_) return;
    kill(pid_, SIGKILL);
    Join();
  }

  pid_t pid() const override { return pid_; }

  std::string Join() override {
    if (!std::exchange(joined_, true)) {
      TEMP_FAILURE_RETRY(waitpid(pid_, &status_, 0));
    }
    if (WIFSIGNALED(status_)) {
      return std::string("died: ") + strsignal(WTERMSIG(status_));
    }
    if (WEXITSTATUS(status_) == 0) return "";
    return "exited with " + std::to_string(WEXITSTATUS(status_));
  }

 private:
  pid_t pid_;
  bool joined_ = false;
  int status_ = 0;
};

class Thread final : public Activity {
 public:
  explicit Thread(std::function<void()> function)
      : thread_(std::move(function)) {}

  pid_t pid() const override { return 0; }
  std::string Join() override {
    if (thread_.joinable()) thread_.join();
    return "";
  }

 private:
  std::jthread thread_;
};

}  // namespace

void RunIsolated(const std::function<void()>& test, absl::Duration limit) {
  int sockets[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets), 0);
  Process child([&] {
    Forwarder forwarder(sockets[1]);
    test();
  });
  close(sockets[1]);
  if (ReplayReports(sockets[0], limit)) {
    const std::string fate = child.Join();
    if (!fate.empty()) ADD_FAILURE() << "The test's process " << fate;
  }
  close(sockets[0]);
}

std::unique_ptr<Activity> StartProcess(std::function<void()> function) {
  return std::make_unique<Process>(function);
}

std::unique_ptr<Activity> StartThread(std::function<void()> function) {
  return std::make_unique<Thread>(std::move(function));
}

}  // namespace weft::testing
