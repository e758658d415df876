// Plain results, as the classes of weft/_values.py.

#ifndef WEFT_PYTHON_VALUES_H_
#define WEFT_PYTHON_VALUES_H_

#include "weft/python/interpreter.h"
#include "weft/transport/device.h"
#include "weft/transport/insight.h"
#include "weft/transport/message.h"
#include "weft/transport/stats.h"

namespace weft::python {

nb::object ToPython(const Message& message);
nb::object ToPython(const MessageInfo& info);
nb::object ToPython(const Description& description);
nb::object ToPython(const Counters& counters);
nb::object ToPython(const Stats& stats);
nb::object ToPython(const Device& device);

inline constexpr auto kToPython = [](const auto& value) {
  return ToPython(value);
};

}  // namespace weft::python

#endif  // WEFT_PYTHON_VALUES_H_
