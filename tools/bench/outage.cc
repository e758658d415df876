#include "weft/tools/bench/outage.h"

#include <infiniband/verbs.h>
#include <poll.h>
#include <sched.h>

#include <fstream>
#include <string>
#include <thread>

#include "weft/tools/bench/peer.h"

namespace weft::bench {
namespace {

ibv_context* Open(int rail) {
  const std::string name = "rxe" + std::to_string(rail);
  int count = 0;
  ibv_device** const devices = ibv_get_device_list(&count);
  Require(devices != nullptr, "ibv_get_device_list");
  ibv_context* context = nullptr;
  for (int i = 0; i < count; ++i) {
    if (name == ibv_get_device_name(devices[i])) {
      context = ibv_open_device(devices[i]);
    }
  }
  ibv_free_device_list(devices);
  if (context == nullptr) Fail("could not open " + name);
  return context;
}

}  // namespace

// Once rdma_cm has sent on an interface that is down, Soft-RoCE never serves it
// there again. So this pulls the cable: see testing/guest/run.sh.
void SetRailUp(int rail, bool up) {
  std::ofstream cables("/dev/ttyS1");
  cables << "set_link cable" << rail << (up ? " on" : " off") << std::endl;
  if (!cables) Fail("this guest has no cables");
}

Outage::Outage(int rail, Clock::duration delay)
    : rail_(rail),
      device_(Open(rail), ibv_close_device),
      watcher_([this] { Watch(); }),
      cutter_([rail, delay] {
        std::this_thread::sleep_for(delay);
        SetRailUp(rail, false);
      }) {}

Outage::~Outage() {
  Reported();
  cutter_.join();
  SetRailUp(rail_, true);
}

Outage::Clock::time_point Outage::Reported() {
  if (watcher_.joinable()) watcher_.join();
  return reported_;
}

void Outage::Watch() {
  // A late reading of the clock would flatter Weft.
  const sched_param first = {.sched_priority = 1};
  Require(sched_setscheduler(0, SCHED_FIFO, &first) == 0, "sched_setscheduler");
  pollfd events = {.fd = device_->async_fd, .events = POLLIN, .revents = 0};
  for (int others = 0; others < 100; ++others) {
    if (TEMP_FAILURE_RETRY(poll(&events, 1, /*timeout=*/10'000)) <= 0) break;
    reported_ = Clock::now();
    ibv_async_event event;
    Require(ibv_get_async_event(device_.get(), &event) == 0,
            "ibv_get_async_event");
    ibv_ack_async_event(&event);
    if (event.event_type == IBV_EVENT_PORT_ERR) return;
  }
  Fail("the port did not report that it is down");
}

}  // namespace weft::bench
