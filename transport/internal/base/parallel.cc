#include "weft/transport/internal/base/parallel.h"

#include <pthread.h>

#include <csignal>
#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"

namespace weft::internal {
namespace {

struct Job {
  absl::FunctionRef<void(size_t)> work;
  size_t number;
  pthread_t thread = {};
  bool started = false;
};

void* Run(void* job) {
  static_cast<Job*>(job)->work(static_cast<Job*>(job)->number);
  return nullptr;
}

}  // namespace

void PinInParallel(size_t count, size_t bytes,
                   absl::FunctionRef<void(size_t)> work) {
  if (count < 2 || bytes < kBytesWorthAThread) {
    for (size_t i = 0; i < count; ++i) work(i);
    return;
  }
  std::vector<Job> jobs;
  jobs.reserve(count);
  // The threads inherit this mask.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (size_t i = 0; i < count; ++i) {
    Job& job = jobs.emplace_back(Job{work, i});
    job.started =
        i > 0 && pthread_create(&job.thread, nullptr, &Run, &job) == 0;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  for (Job& job : jobs) {
    if (!job.started) Run(&job);
  }
  for (const Job& job : jobs) {
    if (job.started) pthread_join(job.thread, nullptr);
  }
}

}  // namespace weft::internal
