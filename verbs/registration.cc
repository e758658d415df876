#include "weft/verbs/registration.h"

#include <infiniband/verbs.h>
#include <pthread.h>

#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace weft::verbs {
namespace {

struct Job {
  Registration* registration;
  std::span<std::byte> memory;
  uint64_t address;
  std::optional<pthread_t> thread = std::nullopt;
};

void* Run(void* argument) {
  const Job& job = *static_cast<const Job*>(argument);
  Registration& registration = *job.registration;
  registration.mr.reset(ibv_reg_mr_iova2(registration.nic->pd(),
                                         job.memory.data(), job.memory.size(),
                                         job.address, registration.flags));
  if (registration.mr == nullptr) registration.error = errno;
  return nullptr;
}

// The threads inherit a full mask, so that they take none of the user's
// signals.
void StartThreads(std::span<Job> jobs) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (Job& job : jobs) {
    pthread_t thread;
    if (pthread_create(&thread, nullptr, &Run, &job) == 0) job.thread = thread;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

void RegisterEach(std::span<Registration> registrations,
                  std::span<std::byte> memory, uint64_t address) {
  std::vector<Job> jobs;
  for (Registration& registration : registrations) {
    jobs.push_back({&registration, memory, address});
  }
  if (jobs.size() > 1 && memory.size() >= kMinParallelRegistration) {
    StartThreads(std::span(jobs).subspan(1));
  }
  for (Job& job : jobs) {
    if (job.thread) {
      pthread_join(*job.thread, nullptr);
    } else {
      Run(&job);
    }
  }
}

}  // namespace weft::verbs
