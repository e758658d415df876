#include "weft/cuda/process_mutex.h"

#include <pthread.h>

#include <mutex>

namespace weft::cuda {
namespace {

constinit std::mutex mutex;

void Unlock() { mutex.unlock(); }

[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { mutex.lock(); }, Unlock, Unlock);

}  // namespace

std::mutex& ProcessMutex() { return mutex; }

}  // namespace weft::cuda
