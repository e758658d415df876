#ifndef APP_PROCESS_STATE_H_
#define APP_PROCESS_STATE_H_

#include <signal.h>
#include <unistd.h>

#include <cstdio>

// Prints what a library has no business changing, a "state:" line for each.
inline void PrintProcessState() {
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, nullptr, &blocked);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action = {};
    if (sigaction(number, nullptr, &action) != 0) continue;
    std::printf("state: signal %d default=%d ignored=%d blocked=%d\n", number,
                action.sa_handler == SIG_DFL, action.sa_handler == SIG_IGN,
                sigismember(&blocked, number));
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::printf("state: %s\n", *entry);
  }
}

#endif  // APP_PROCESS_STATE_H_
