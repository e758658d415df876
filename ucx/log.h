// What UCX says: its log, its reasons for failing, and its reports.

#ifndef WEFT_UCX_LOG_H_
#define WEFT_UCX_LOG_H_

#include <ucs/type/status.h>

#include <cstdio>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "weft/transport/options.h"

namespace weft::ucx {

// Call it once UCX is loaded. Thread-safe; later calls do nothing.
void InstallLogHandler();

// Says that this thread is in UCX for Weft. What UCX logs on it meanwhile goes
// to `sink`, which may be empty. All else may be about another user of UCX in
// this process, and is left alone.
class CallScope {
 public:
  explicit CallScope(const LogSink& sink)
      : outer_(std::exchange(sink_, &sink)) {}
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope() { sink_ = outer_; }

  // Null outside a scope.
  static const LogSink* sink() { return sink_; }

 private:
  static constinit inline thread_local const LogSink* sink_ = nullptr;
  const LogSink* const outer_;
};

// A scope that also keeps UCX's first warning or error. That says far more than
// the status of the call which failed.
class Complaint {
 public:
  explicit Complaint(const LogSink& sink);
  Complaint(const Complaint&) = delete;
  Complaint& operator=(const Complaint&) = delete;
  ~Complaint();

  // Drops what UCX says meanwhile, if it starts with `prefix`, a literal.
  void Ignore(std::string_view prefix) { ignored_ = prefix; }
  // For the log's handler. False if the line is to be dropped.
  bool Hear(bool warns, const std::string& line);

  // "No such device (network device 'eth9' is not available)"
  std::string Explain(ucs_status_t status) const;

 private:
  const CallScope scope_;
  std::string text_;
  std::string_view ignored_;
  Complaint* const outer_;
};

// What `print` writes.
std::string Printed(absl::FunctionRef<void(FILE*)> print);

}  // namespace weft::ucx

#endif  // WEFT_UCX_LOG_H_
