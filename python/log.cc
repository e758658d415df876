#include "weft/python/log.h"

#include <nanobind/nanobind.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/time/time.h"
#include "weft/python/errors.h"
#include "weft/python/interpreter.h"
#include "weft/python/mailbox.h"
#include "weft/transport/stats.h"

namespace weft::python {
namespace {

// INFO, WARNING, ERROR and CRITICAL are 20 to 50.
int LevelOf(absl::LogSeverity severity) {
  return 20 + 10 * static_cast<int>(severity);
}

double SinceEpoch(absl::Time time) {
  return absl::ToDoubleSeconds(time - absl::UnixEpoch());
}

}  // namespace

void Log(absl::LogSeverity severity, std::string_view text) {
  Courier::Get().calls.Post(
      [severity, line = std::string(text)](nb::list& calls) {
        static const nb::handle log = FromPackage("weft._courier", "log");
        calls.append(nb::make_tuple(log, LevelOf(severity), Text(line)));
      });
}

std::shared_ptr<Reference> MakeHook(nb::object function) {
  return {new Reference(std::move(function)), [](Reference* last) {
            Courier::Get().garbage.Post([last](nb::list&) { delete last; });
          }};
}

void Report(const std::shared_ptr<Reference>& hook,
            const OperationRecord& record) {
  Courier::Get().calls.Post(
      [hook, kind = record.kind, peer = std::string(record.peer),
       bytes = record.bytes, start = record.start, end = record.end,
       status = record.status](nb::list& calls) {
        static const nb::handle report = FromPackage("weft._courier", "report");
        if (!hook->get()) return;
        const bool received = kind == OperationRecord::Kind::kRecv;
        calls.append(nb::make_tuple(
            report, hook->get(), kind, Text(peer), bytes, SinceEpoch(start),
            SinceEpoch(end),
            status.ok() ? nb::none() : ToException(status, received)));
      });
}

void Unhook(std::shared_ptr<Reference> hook) {
  Courier::Get().calls.Post(
      [hook = std::move(hook)](nb::list&) { *hook = Reference(); });
}

}  // namespace weft::python
