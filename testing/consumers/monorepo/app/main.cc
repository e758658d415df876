// Runs the job on the backend that the factory chooses among those linked.

#include <iostream>

#include "absl/status/status.h"
#include "app/job.h"
#include "app/process_state.h"
#include "transport/transport.h"
#include "weft/weft.h"

int main(int argc, char** /*argv*/) {
  const Transport place;
  auto transport = weft::CreateTransport({.interfaces = {place.interface}});
  if (!transport.ok()) {
    std::cerr << transport.status() << "\n";
    return 1;
  }
  if (argc > 1) PrintProcessState();
  const absl::Status status = RunJob(**transport, place.host);
  std::cout << status << " on " << (*transport)->backend() << ": "
            << (*transport)->reason() << "\n";
  return status.ok() ? 0 : 1;
}
