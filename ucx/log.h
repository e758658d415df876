// What UCX says: its log, its reasons for failing, and its reports.

#ifndef WEFT_UCX_LOG_H_
#define WEFT_UCX_LOG_H_

#include <ucs/type/status.h>

#include <cstdio>
#include <string>

#include "absl/functional/function_ref.h"
#include "weft/transport/options.h"

namespace weft::ucx {

// While any route exists, UCX's log goes to the sinks of all of them, as UCX
// does not say which context a line is about. Thread-safe.
class LogRoute {
 public:
  // `sink` may be empty, and outlives the route.
  explicit LogRoute(const LogSink& sink);
  LogRoute(const LogRoute&) = delete;
  LogRoute& operator=(const LogRoute&) = delete;
  ~LogRoute();

 private:
  const LogSink& sink_;
};

// Keeps the first warning or error that UCX logs on this thread during its
// life. That says far more than the status of the call which failed.
class Complaint {
 public:
  Complaint();
  Complaint(const Complaint&) = delete;
  Complaint& operator=(const Complaint&) = delete;
  ~Complaint();

  // "No such device (network device 'eth9' is not available)"
  std::string Explain(ucs_status_t status) const;

 private:
  std::string text_;
  std::string* const outer_;
};

// What `print` writes.
std::string Printed(absl::FunctionRef<void(FILE*)> print);

}  // namespace weft::ucx

#endif  // WEFT_UCX_LOG_H_
