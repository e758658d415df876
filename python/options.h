// Reads the classes of weft/_options.py. None stands for the default.

#ifndef WEFT_PYTHON_OPTIONS_H_
#define WEFT_PYTHON_OPTIONS_H_

#include "weft/python/interpreter.h"
#include "weft/transport/device.h"
#include "weft/transport/options.h"

namespace weft::python {

// Each raises, and names the option that has a wrong type.
TransportOptions ToTransportOptions(nb::handle options);
DeviceFilter ToDeviceFilter(nb::handle filter);

}  // namespace weft::python

#endif  // WEFT_PYTHON_OPTIONS_H_
