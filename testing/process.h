// Runs parts of a test in other processes, and brings their failures home.
//
// The process that GoogleTest starts never makes a Transport, because a fork
// would copy neither UCX's thread nor the right to use an open RDMA device. It
// forks one process for each test, and that one forks the peers.

#ifndef WEFT_TESTING_PROCESS_H_
#define WEFT_TESTING_PROCESS_H_

#include <sys/types.h>

#include <functional>
#include <memory>
#include <string>

#include "absl/time/time.h"

namespace weft::testing {

// Runs `test` in a child. What it and its descendants report to GoogleTest
// becomes the current test's result. A fatal failure in any of them, even in a
// subroutine, ends them all at once. So do a crash and the time limit.
void RunIsolated(const std::function<void()>& test, absl::Duration limit);

// A function that runs beside the test.
class Activity {
 public:
  virtual ~Activity() = default;
  // 0 for a thread.
  virtual pid_t pid() const = 0;
  // Waits for the end. Empty if the function returned, else what happened.
  virtual std::string Join() = 0;
};

// The child dies with its parent. Call it before the parent has a Transport.
std::unique_ptr<Activity> StartProcess(std::function<void()> function);
std::unique_ptr<Activity> StartThread(std::function<void()> function);

}  // namespace weft::testing

#endif  // WEFT_TESTING_PROCESS_H_
